#!/usr/bin/env bash
# The error rate of `--decode llm` as training goes on, with steering and with the linear adapter alone.
#
#   benchmarks/curve.sh OUTPUT TRAIN TEST
set -euo pipefail
output=$1 train=$2 test=$3
for experts in 8 0; do
    steermoe train "$(dirname "$0")/recipes/curve.yaml" --train "$train" --output "$output/$experts" \
        "model.experts=$experts" >&2
done
for snapshot in "$output"/8/training/write-*; do
    step=$(basename "$snapshot")
    for experts in 8 0; do
        steermoe evaluate "$test" --model "$output/$experts/training/$step" --beam 1 --output "$output/$experts-$step" >&2
    done
    echo "$step: steering against the linear adapter"
    steermoe score "$test" "$output/8-$step/hypotheses.jsonl" --baseline "$output/0-$step/hypotheses.jsonl"
done
