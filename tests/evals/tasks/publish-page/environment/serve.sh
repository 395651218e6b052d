#!/bin/bash
# Slow to start, so that the solution fails unless the healthcheck is waited for.
sleep 4
mkdir /site
httpd -p "$PORT" -h /site
exec "$@"
