# shellcheck shell=bash disable=SC2154
folder=$(realpath -m "${1:-$root/examples/ocr-worker/samples}")
[[ -d $folder ]] || { echo "$folder is not a folder" >&2 && exit 2; }
# shellcheck source=scripts/demos/scans.sh
source "$root/scripts/demos/scans.sh"
documents() { python3 "$root/scripts/demos/documents.py" "$1" "$folder"; }
faulty_jobs >"$scratch/jobs.jsonl"
(($#)) || long_job manual 4 >>"$scratch/jobs.jsonl"
documents jobs >>"$scratch/jobs.jsonl"
prepare ocr-worker --postgres

export OCR_OUTPUT_DIR=$target/demo-text
rm -rf "$OCR_OUTPUT_DIR"
mkdir -p "$OCR_OUTPUT_DIR"
start_dashboard
is_watched() { [[ -t 0 && -t 1 ]]; }
! is_watched || step "The dashboard is at $link"

step "Two workers read the documents in $folder, and seven receipts"
start_batch
shown=
# Succeeds once no job is pending. Prints the counts and the workers' pages when they change.
has_ended() {
    local progress
    progress=$(documents progress)
    [[ $shown == "$progress" ]] || echo "$progress"
    shown=$progress
    [[ $progress == *' 0 to go'* ]]
}
await has_ended
documents texts

step "The receipts failed: their language is called eng, not english"
run fedctl dlq groups ocr

if is_watched; then
    step "Mend them in the dashboard"
    echo "Open $link&next=/dead/ocr"
    echo "Choose \"Edit and replay\", set language=eng, and try five, then the rest."
    read -rp "Press Enter to stop. " || true
else
    step "The dashboard sets their language, and tries five, then the rest"
    dead=$(figure dead)
    python3 "$root/scripts/demos/mend.py" "$link"
    (($(figure dead) == dead - 7)) || { echo "The receipts failed again." >&2 && exit 1; }
fi
run fedctl batch status scans
echo
echo "The texts are in $OCR_OUTPUT_DIR."
