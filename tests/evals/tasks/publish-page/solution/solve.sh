#!/bin/bash
echo open > /site/status
