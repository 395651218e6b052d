#!/bin/bash
[ "$(cat /app/count.txt)" = 8 ] && [ "$(stat -c %U /app/count.txt)" = app ]
echo $((! $?)) > /logs/verifier/reward.txt
