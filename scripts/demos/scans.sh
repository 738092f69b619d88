# shellcheck shell=bash disable=SC2154
# What the OCR demo and the screenshot share: a batch of scans, its workers and the dashboard.
samples=$root/examples/ocr-worker/samples
need rabbitmq-server postgresql tesseract-ocr tesseract-ocr-eng tesseract-ocr-osd poppler-utils fonts-dejavu-core python3

# Prints the jobs of seven receipts that will fail, since Tesseract calls their language `eng`.
faulty_jobs() {
    local number
    mkdir "$scratch/inbox"
    for number in {1..7}; do
        cp "$samples/receipt.jpg" "$scratch/inbox/receipt-$number.jpg"
        echo "{\"path\": \"inbox/receipt-$number.jpg\", \"language\": \"english\"}"
    done
}

# Prints the job of a document named $1 that is long enough to watch: $2 copies of the handbook.
long_job() {
    local copies=()
    while ((${#copies[@]} < $2)); do copies+=("$samples/handbook.pdf"); done
    pdfunite "${copies[@]}" "$scratch/inbox/$1.pdf"
    echo "{\"path\": \"inbox/$1.pdf\"}"
}

# Starts the dashboard, and sets `link` to its sign-in link.
start_dashboard() {
    touch link.txt
    fedctl ui --listen 127.0.0.1:0 >link.txt 2>>programs.log &
    started+=($!)
    await grep -q token link.txt
    # shellcheck disable=SC2034
    link=$(<link.txt)
}

start_batch() {
    run fedctl batch submit scans ocr.jobs jobs.jsonl --key path
    start ocr-worker
    start ocr-worker
}

# Prints one figure of the batch's status.
figure() { fedctl batch status scans --json | python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }
