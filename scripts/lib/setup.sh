# shellcheck shell=bash
# Sourced by the scripts: finds the project, installs packages, and cleans up.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR=$target

# Nothing here may reach a broker or database that it did not start.
unset "${!AMQP_@}" "${!EVENTS_AMQP_@}" "${!EDGAR_@}" "${!OTEL_@}" "${!OCR_@}" RABBITMQ_PASSWORD \
    DATABASE_URL SMTP_URL SMTP_PASSWORD FEDERATION_DATABASE_URL FEDERATION_METRICS_ADDR FEDERATION_GRACE_SEC

# shellcheck disable=SC2034
test_packages=(rabbitmq-server postgresql pgbouncer tesseract-ocr tesseract-ocr-eng tesseract-ocr-osd
    poppler-utils fonts-dejavu-core python3-pika python3-psycopg python3-aiosmtpd
    chromium-driver chromium-headless-shell prometheus openssl curl nodejs)

# Whether what a Debian package provides is here, however it was installed.
has() {
    case $1 in
        build-essential) command -v cc ;;
        rabbitmq-server) [[ -n ${FEDERATION_RABBITMQ_SERVER:-} ]] || command -v rabbitmq-server || ls /usr/sbin/rabbitmq-server ;;
        postgresql) command -v initdb || ls /usr/lib/postgresql/*/bin/initdb ;;
        pgbouncer) command -v pgbouncer || ls /usr/sbin/pgbouncer ;;
        tesseract-ocr) command -v tesseract ;;
        tesseract-ocr-*) tesseract --list-langs | grep -x "${1##*-}" ;;
        poppler-utils) command -v pdftoppm ;;
        chromium-driver) command -v chromedriver ;;
        prometheus) command -v promtool ;;
        nodejs) command -v node ;;
        fonts-*) fc-list | grep . ;;
        python3-venv) python3 -c 'import ensurepip' ;;
        python3-*) /usr/bin/python3 -c "import ${1#python3-}" ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# Installs those of these packages that are missing.
need() {
    local package missing=() sudo=()
    for package in build-essential "$@"; do has "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    if ! has apt-get || { ((EUID != 0)) && ! has sudo; }; then
        echo "Install these, as Debian names them, and run this again: ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}" >&2
    # The packages' own services are not wanted, so apt is kept from starting them.
    # shellcheck disable=SC2016
    "${sudo[@]}" bash -ec '
        guard=/usr/sbin/policy-rc.d
        if [[ ! -e $guard ]]; then
            trap "rm -f $guard" EXIT
            printf "#!/bin/sh\nexit 101\n" >$guard
            chmod +x $guard
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
    ' install "${missing[@]}" </dev/null
}

# A temporary folder for everything that follows. It goes when the script ends.
scratch=$(mktemp -d)
chmod 711 "$scratch" # as root, Postgres runs as another user
export TMPDIR=$scratch
# Some servers end a moment after the program that started them.
remove_scratch() { rm -rf "$scratch" 2>/dev/null || { sleep 2 && rm -rf "$scratch"; }; }
trap remove_scratch EXIT
trap 'exit 130' INT TERM HUP

build() { (cd "$root" && cargo build --locked "$@"); }

# Points cargo at a second build folder, which the checks share. Crates from outside the
# workspace get its profile, so that their dependencies are not compiled again.
use_outside_target() {
    export CARGO_TARGET_DIR=$target/outside CARGO_PROFILE_DEV_DEBUG=false
    export CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false CARGO_PROFILE_DEV_OVERFLOW_CHECKS=true
}

# Installs what tests and packs the Python package, in the folder $python_tools.
python_tools=$target/tools/python
python_tools() {
    local wanted=$root/federation-python/tests/requirements.txt
    cmp -s "$wanted" "$python_tools/installed" && return
    need python3-venv
    python3 -m venv --clear "$python_tools"
    "$python_tools/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$python_tools/installed"
}

# Compiles the Node package, whose tests and examples import it by its name.
build_node_package() (
    need nodejs npm
    cd "$root/federation-node" || exit
    cmp -s package.json node_modules/installed || npm install --silent --no-audit --no-fund --ignore-scripts
    cp package.json node_modules/installed
    npm run --silent build
)
