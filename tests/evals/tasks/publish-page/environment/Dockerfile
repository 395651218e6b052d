FROM base
RUN mkdir /site
COPY serve.sh /
ENTRYPOINT ["/serve.sh"]
