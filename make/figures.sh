#!/bin/sh
# The studies of docs/results/studies.md. One that fails does not stop the others, but sets the status.
# Usage, from the repository's root: make/figures.sh [run] [draw] [docs]
set -u
SPECSIM=${SPECSIM:-build/specsim}
STORES=${STORES:-results}
FIGURES=${FIGURES:-figures}

acceptance_studies="mtp-acceptance padded-drafter drafters padded-eagle3 fp8-cache"
round_studies="round-latency attention-in-round fp8-cache-round"
bench_studies="verify-in-decode stale-planner absorbed-vs-mha"
cpu_traces=32
failed=

say() { echo "figures: $*" >&2; }

# measure COMMAND INI [FLAG]...
measure() {
    name=$(basename "$2" .ini)
    say "running $2"
    "$SPECSIM" "$@" --set "output=$STORES/$name" || failed="$failed $name"
}

run() {
    if "$SPECSIM" doctor | grep -q '^GPU 0  *ok'; then
        for study in $acceptance_studies $round_studies; do measure run "experiments/$study.ini"; done
        for study in $bench_studies; do measure bench "experiments/bench/$study.ini"; done
        return
    fi
    say "no GPU, so these latency studies are skipped: $round_studies $bench_studies"
    say "on the CPU, the acceptance studies take only the first $cpu_traces traces"
    for study in $acceptance_studies; do
        measure run "experiments/$study.ini" --set max_traces=$cpu_traces --set time_kernels=off
    done
}

draw() {
    for study in $acceptance_studies $round_studies $bench_studies; do
        [ -d "$STORES/$study" ] || continue
        "$SPECSIM" plot "$STORES/$study" -o "$FIGURES/$study" || failed="$failed $study"
    done
}

# publish NAME STUDY FIGURE [FLAG]...
publish() {
    name=$1 study=$2 figure=$3
    shift 3
    "$SPECSIM" plot "$STORES/$study" -o "$FIGURES/docs/$name" --only "$figure" --format svg "$@" &&
        cp "$FIGURES/docs/$name/$figure.svg" "docs/figures/$name.svg" || failed="$failed $name"
}

docs() {
    mkdir -p docs/figures
    publish mtp-acceptance mtp-acceptance acceptance-by-draft-length
    publish mtp-positions mtp-acceptance acceptance-by-position
    publish padded-drafter padded-drafter acceptance-by-draft-length \
        --where padding=padded,padded_stale
    publish padded-drafter-change padded-drafter acceptance-change-by-padding \
        --where padding=padded,padded_stale
    publish drafters drafters tokens-per-round-by-draft-length \
        --x draft_length --y tokens_per_round --by drafter
    publish padded-eagle3-change padded-eagle3 acceptance-change-by-padding
    publish speedup round-latency speedup-by-draft-length
    publish round-phases round-latency round-by-phase --where padding=unpadded
    publish verify-in-decode verify-in-decode attention-latency
    publish stale-planner stale-planner time-ratio-by-planner
    publish absorbed-vs-mha absorbed-vs-mha attention-latency
    publish attention-in-round attention-in-round round-by-phase
}

for job in "$@"; do
    case $job in
    run) run ;;
    draw) draw ;;
    docs) docs ;;
    *) say "unknown job '$job'" && exit 2 ;;
    esac
done
[ -z "$failed" ] || { say "failed:$failed" && exit 1; }
