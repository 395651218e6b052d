#!/bin/bash
# Wrong on purpose: without -n, 9 comes last.
sort numbers.txt > sorted.txt
