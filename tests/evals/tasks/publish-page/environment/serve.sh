#!/bin/bash
httpd -p "$PORT" -h /site
exec "$@"
