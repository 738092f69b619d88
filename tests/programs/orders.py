"""Places the orders from FIRST to LAST, each with its job, and rolls back every third."""

import sys

import psycopg

url, first, last = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with psycopg.connect(url) as connection:
    for number in range(first, last + 1):
        connection.execute(
            "INSERT INTO orders VALUES (%s, federation.enqueue(%s, %s))",
            (number, "drill.jobs", psycopg.types.json.Jsonb("succeed")),
        )
        connection.execute("SELECT pg_sleep(0.01)")
        if number % 3 == 0:
            connection.rollback()
        else:
            connection.commit()
