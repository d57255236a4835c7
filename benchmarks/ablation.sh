#!/usr/bin/env bash
# One recipe with several aligners, each on the same batches: its parameters, its training time and its error rate,
# with a paired interval against the first.
#
#   benchmarks/ablation.sh OUTPUT RECIPE TRAIN TEST LANGUAGE ALIGNER...
#
# An ALIGNER is a number of experts (0 is the linear adapter), or loraRANK. Results that are already in OUTPUT are kept.
set -euo pipefail
output=$1 recipe=$2 train=$3 test=$4 language=$5
for aligner in "${@:6}"; do
    model=$output/$aligner
    shape=("model.experts=$aligner")
    [[ $aligner != lora* ]] || shape=(model.experts=0 "model.lora=${aligner#lora}")
    if [ ! -f "$model/test/report.json" ]; then
        began=$SECONDS
        steermoe train "$recipe" --train "$train" --output "$model" "${shape[@]}" >&2
        echo $((SECONDS - began)) >"$model/seconds"
        steermoe evaluate "$test" --model "$model" --language "$language" --output "$model/test" >&2
    fi
    echo "$aligner: $(grep -o '^.* trained parameters' "$model/README.md"), $(<"$model/seconds") s"
    steermoe score "$test" "$model/test/hypotheses.jsonl" --baseline "$output/$6/test/hypotheses.jsonl"
done
