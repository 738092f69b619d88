# shellcheck shell=bash disable=SC2154
rows=$(realpath "${1:-$root/examples/fraud-worker/sample.csv}")
need rabbitmq-server
prepare fraud-worker

step "Three replicas score the rows"
run fedctl publish fraud.rows "$rows" --schema "$root/specs/schemas/fraud.rows.json" --json | tee published
total=$(grep -o '"confirmed":[0-9]*' published | cut -d: -f2)
for _ in 1 2 3; do start fraud-worker; done
have_ended() { (($(fraud-worker report | grep -o '^[0-9]* verdicts' | cut -d' ' -f1) + $(fedctl dlq list fraud --json | wc -l) >= $1)); }
await have_ended $((total / 2))

step "One of them is killed"
kill -KILL "${started[0]}"
wait "${started[0]}" 2>/dev/null || true
started=("${started[@]:1}")
await have_ended "$total"
run fraud-worker report
