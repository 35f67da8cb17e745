#!/bin/sh
# The table of docs/faults.md for runs that vLLM recorded: each is diagnosed with every fault.
#
#   tests/benchmarks/engines.sh SPECSIM [FOLDER...]      (from the project's root)
#
# A FOLDER is like those in tests/data/vllm, which are the default.
set -eu
specsim=$1
shift
[ $# -gt 0 ] || set -- tests/data/vllm/*/
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

row() {
    name=$1
    shift
    "$specsim" diagnose "$@" --set dtype=fp32 --set output="$work" >"$work/answer" || [ $? = 1 ]
    echo "== $name"
    grep -v '^$' "$work/answer" | awk '/^fault / { rows = 3 } rows != 1 || !/%  / { print } rows > 1 { rows-- }'
}

recorded() {
    run=$1
    shift
    row "$run $*" "$work/engine.ini" --set traces="tests/data/engines/$run.jsonl" "$@"
}

printf '[experiment]\nmodel = %s/experiments/model\npage_size = 16\n' "$PWD" >"$work/engine.ini"
for run in bf16 gpu-glm-0.26 gpu-padded-stale padded-stale context-limit sampled-drafts; do
    recorded "$run"
done
recorded sampled-drafts --set acceptance=rejection
recorded lengths-aliased --engine-dtype fp32
for folder; do
    model=experiments/model
    [ ! -d "$folder/model" ] || model=$folder/model
    row "$folder" "$folder/experiment.ini" --set model="$model" --engine-dtype fp32
done
