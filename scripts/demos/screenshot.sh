# shellcheck shell=bash disable=SC2154
picture=$(realpath -m "${1:-$root/docs/dashboard.png}")
# shellcheck source=scripts/demos/scans.sh
source "$root/scripts/demos/scans.sh"
need chromium
faulty_jobs >"$scratch/jobs.jsonl"
for number in {1..60}; do
    cp "$samples/fax.tif" "$scratch/inbox/fax-$number.tif"
    echo "{\"path\": \"inbox/fax-$number.tif\"}"
done >>"$scratch/jobs.jsonl"
prepare ocr-worker --postgres

step "Reading part of a batch"
start_dashboard
start_batch
is_under_way() { (($(figure 'done') >= 24)); }
await is_under_way

flags=(--headless --disable-gpu --disable-background-networking --no-proxy-server --hide-scrollbars)
# Chromium will not start its sandbox as root.
((EUID != 0)) || flags+=(--no-sandbox)
# The first visit makes the dashboard take its readings, and the second shows them.
for _ in first second; do
    timeout 120 chromium "${flags[@]}" --user-data-dir="$scratch/chromium" --window-size=1200,705 \
        --screenshot="$picture" "$link" &>>programs.log
done
step "The picture is $picture"
