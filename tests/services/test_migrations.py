"""Changing a program whose state is in PostgreSQL or Redis, and `trq check` beside real services."""

import pytest

from programs import store_at
from trq_services.stores import PostgresStore

OLD = "low = min(n), total = sum(n), middle = median(n)"
NEW = "middle = median(n), top = max(n), total = sum(n)"


def program(store, items, schema="int", checkpoint=""):
    return f"""
        {checkpoint}
        state s = {store_at(store.url())};
        from jsonl("in.jsonl", schema: {{n: {schema}}}) | group_by k | persistent_aggregate {items} into s;
        query all() = from s | sort k;
    """


def rows_of(store):
    """Redis has an aggregate's hidden fields beside the others."""
    rows = sorted(store.rows("s", "k"), key=lambda row: row["k"])
    return [{name: value for name, value in row.items() if not name.startswith("_trq_")} for row in rows]


def start(trq, old):
    trq.append("in.jsonl", [*({"k": "a", "n": n} for n in range(100)), {"k": "b", "n": 1}])
    trq.run(old)
    trq.append("in.jsonl", [{"k": "a", "n": 100}])


@pytest.mark.parametrize("checkpoint", ["", 'checkpoint sqlite("c.db");'])
def test_a_state_gains_loses_and_widens(trq, store, checkpoint):
    start(trq, program(store, OLD, "int", checkpoint))
    new = program(store, NEW, "float", checkpoint)
    assert "gains `top`" in trq.start(new, "--strict", command="check").exits(1).stderr
    assert "--accept-change" in trq.start(new).exits(1).stderr
    assert list(rows_of(store)[0]) == ["k", "low", "total", "middle"]
    trq.run(new, "--accept-change")
    assert rows_of(store) == [
        {"k": "a", "middle": 50, "top": 100, "total": 5050},
        {"k": "b", "middle": 1, "top": None, "total": 1},
    ]
    trq.run(new, "--strict", command="check")


def test_postgres_keeps_what_clients_have_added_or_else_the_old_state(trq, postgres):
    store = PostgresStore(postgres)
    start(trq, program(store, OLD))
    store.psql("""
        CREATE INDEX by_total ON s (total); GRANT SELECT ON s TO PUBLIC;
        CREATE VIEW totals AS SELECT total FROM s; CREATE VIEW lows AS SELECT low FROM s;
    """)
    assert "view lows" in trq.start(program(store, NEW), "--strict", command="check").exits(1).stderr
    assert "view lows" in trq.start(program(store, NEW), "--accept-change").exits(1).stderr
    assert trq.run(program(store, OLD), "all", command="query").stdout.endswith("a,0,4950,49.5\nb,1,1,1.0\n")
    store.psql("DROP VIEW lows; ALTER TABLE s ADD note text")
    assert "did not add" in trq.start(program(store, NEW), "--accept-change").exits(1).stderr
    store.psql("ALTER TABLE s DROP note")
    trq.run(program(store, NEW), "--accept-change")
    kept = "SELECT sum(total), to_regclass('by_total'), has_table_privilege('public', 's', 'SELECT') FROM totals"
    assert store.psql(kept) == "5051|by_total|t"
