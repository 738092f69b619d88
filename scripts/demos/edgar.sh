# shellcheck shell=bash disable=SC2154
folder=$(realpath "${1:-$root/examples/cik-worker/sample}")
(($# > 1)) && ciks=("${@:2}") || ciks=(42 404)
need rabbitmq-server postgresql python3
prepare cik-worker --postgres

step "A local server stands in for SEC, with the files in $folder"
port=$(free_port)
start python3 -m http.server --bind 127.0.0.1 --directory "$folder" "$port"
export EDGAR_DATA_URL=http://127.0.0.1:$port EDGAR_ARCHIVES_URL=http://127.0.0.1:$port
export EDGAR_USER_AGENT="Federation demo demo@example.org" NO_PROXY=127.0.0.1
start cik-worker all --slots 4

step "One batch of companies, which their filings join"
printf '%s\n' cik "${ciks[@]}" >ciks.csv
run fedctl batch submit companies edgar.ciks ciks.csv
run fedctl batch wait companies || echo "(A company or filing that the server lacks is dead-lettered.)"
run fedctl batch results companies --queue edgar.ciks
run find edgar-output -name '*.txt' || true
