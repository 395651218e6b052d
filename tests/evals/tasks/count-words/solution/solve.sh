#!/bin/bash
wc -w < "$STORY" > count.txt
cp count.txt /logs/artifacts/
echo "counted as $(whoami)"
