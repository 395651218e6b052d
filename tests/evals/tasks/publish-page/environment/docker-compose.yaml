services:
  main:
    environment:
      PORT: 8000
    healthcheck:
      test: nc localhost $$PORT < /dev/null
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
