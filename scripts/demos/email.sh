# shellcheck shell=bash disable=SC2153,SC2154
need rabbitmq-server postgresql python3-aiosmtpd python3 curl
prepare vetrix-email --postgres

smtp=127.0.0.1:$(free_port)
/usr/bin/python3 -u -m aiosmtpd --nosetuid --listen "$smtp" >mailbox 2>&1 &
started+=($!)
# shellcheck source=/dev/null
source .env
VETRIX_LISTEN=127.0.0.1:$(free_port)
VETRIX_ADMIN_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(16))')
export VETRIX_LISTEN VETRIX_ADMIN_TOKEN RABBITMQ_PASSWORD SMTP_URL=smtp://$smtp DATABASE_URL=$FEDERATION_DATABASE_URL
export EVENTS_AMQP_URL=$AMQP_URL EVENTS_AMQP_MANAGEMENT_URL=$AMQP_MANAGEMENT_URL
(umask 077 && echo "$VETRIX_ADMIN_TOKEN" >token && echo "Authorization: Bearer $VETRIX_ADMIN_TOKEN" >header)
api() { curl -fsS --noproxy '*' -w '\n' -H @header "http://$VETRIX_LISTEN/api/v1/$1" "${@:2}"; }
is_up() { api status &>/dev/null; }
has_arrived() { (($(grep -c '^Subject' mailbox) >= $1)); }

step "With the bus off, email goes inline"
start vetrix-email serve
await is_up
run api email -d '{"to": "first@example.org", "subject": "Inline", "text": "No broker was needed."}'
await has_arrived 1

step "With the bus on, it goes through the broker"
run api admin/settings -X PUT -d '{"events.enabled": true}'
kill "${started[-1]}" && wait "${started[-1]}" && unset 'started[-1]'
start vetrix-email serve
await is_up
run api email -d '{"to": "second@example.org", "template": "welcome", "data": {"name": "new user"}}'
await has_arrived 2
run cat mailbox
run api admin/health
run api admin/email/queue/stats

if [[ -t 0 ]]; then
    step "The admin pages are at http://$VETRIX_LISTEN/admin, and the token is in $scratch/token"
    read -rp "Press Enter to stop. "
fi
