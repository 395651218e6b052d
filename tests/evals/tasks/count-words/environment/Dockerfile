FROM base
WORKDIR /app
COPY story.txt .
RUN chown app /app
