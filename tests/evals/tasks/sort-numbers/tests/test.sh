#!/bin/bash
xargs < sorted.txt
[ "$(xargs < sorted.txt)" = "9 10 100" ]
echo $((! $?)) > /logs/verifier/reward.txt
