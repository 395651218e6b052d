FROM base
COPY serve.sh /
HEALTHCHECK CMD nc localhost $PORT < /dev/null
ENTRYPOINT ["/serve.sh"]
