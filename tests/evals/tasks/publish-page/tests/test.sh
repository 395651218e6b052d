#!/bin/bash
[ "$(wget -qO- http://localhost:8000/status)" = open ]
echo $((! $?)) > /logs/verifier/reward.txt
