#!/usr/bin/env bash
# A model beside a stock recogniser that decodes greedily, with no language given, and with paired intervals.
#
#   benchmarks/accuracy.sh OUTPUT MODEL STOCK MANIFEST...
#
# Each manifest is named after its folder. Transcripts that are already in OUTPUT are kept.
set -euo pipefail
output=$1 model=$2 stock=$3

transcribe() {  # MANIFEST MODEL OPTION...; prints the transcripts' path
    file=$output/$(basename "$2")/$(basename "$(dirname "$1")").jsonl
    if [ ! -f "$file" ]; then
        mkdir -p "$(dirname "$file")"
        steermoe transcribe "$1" --language auto --model "${@:2}" > "$file.partial" || return
        mv "$file.partial" "$file"
    fi
    echo "$file"
}

for manifest in "${@:4}"; do
    ours=$(transcribe "$manifest" "$model")
    theirs=$(transcribe "$manifest" "$stock" --decode draft --beam 1)
    echo "$manifest"
    steermoe score "$manifest" "$ours" --baseline "$theirs"
done
