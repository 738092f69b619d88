# shellcheck shell=bash disable=SC2154
samples=$root/examples/ocr-worker/samples
folder=$(realpath -m "${1:-$samples}")
[[ -d $folder ]] || { echo "$folder is not a folder" >&2 && exit 2; }
need rabbitmq-server tesseract-ocr tesseract-ocr-eng tesseract-ocr-osd poppler-utils fonts-dejavu-core python3
documents() { python3 "$root/scripts/demos/documents.py" "$1" "$folder"; }
documents jobs >"$scratch/jobs.jsonl"
prepare ocr-worker

step "Two workers read the documents in $folder"
export OCR_OUTPUT_DIR=$target/demo-text
rm -rf "$OCR_OUTPUT_DIR"
mkdir -p "$OCR_OUTPUT_DIR"
start ocr-worker
start ocr-worker
run fedctl publish ocr.jobs jobs.jsonl --key path

shown=
# Succeeds once $1 jobs are done or dead. Prints the counts when they change.
have_ended() {
    local texts dead
    texts=$(find "$OCR_OUTPUT_DIR" -maxdepth 1 -name '*.txt' | wc -l)
    dead=$(fedctl dlq list ocr --json | wc -l)
    [[ $shown == "$texts $dead" ]] || echo "$texts read, $dead dead"
    shown="$texts $dead"
    ((texts + dead >= $1))
}
total=$(wc -l <jobs.jsonl)
await have_ended "$total"
documents texts

step "A job fails: its upload was cut short"
head -c 500 "$samples/handbook.pdf" >upload.pdf
echo '{"path": "upload.pdf"}' | run fedctl publish ocr.jobs
await have_ended $((total + 1))
run fedctl dlq list ocr

step "The file is mended, and its job replayed"
cp "$samples/handbook.pdf" upload.pdf
run fedctl replay-dlq ocr --error '"upload.pdf"'
await have_ended $((total + 1))
run fedctl status ocr.jobs
echo
echo "The texts are in $OCR_OUTPUT_DIR."
