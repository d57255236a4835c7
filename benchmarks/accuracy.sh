#!/usr/bin/env bash
# A model beside the stock Whisper that it is built on, at beam 5 and without context, with paired intervals.
#
#   benchmarks/accuracy.sh OUTPUT MODEL WHISPER MANIFEST...
#
# Each manifest is named after its folder. Results that are already in OUTPUT are kept.
set -euo pipefail
output=$1 model=$2 whisper=$3
for manifest in "${@:4}"; do
    name=$(basename "$(dirname "$manifest")")
    for system in "$model" "$whisper"; do
        folder=$output/$(basename "$system")/$name
        [ -f "$folder/report.json" ] ||
            steermoe evaluate "$manifest" --model "$system" --dtype float32 --context none --output "$folder" >&2
    done
    echo "$name"
    steermoe score "$manifest" "$output/$(basename "$model")/$name/hypotheses.jsonl" \
        --baseline "$output/$(basename "$whisper")/$name/hypotheses.jsonl"
done
