"""Pieces of programs that several tests use."""

from trq_services.runs import text

CHECKPOINT = 'checkpoint sqlite("checkpoint.db");'


def kafka_of(topic, *options, brokers=None):
    return f"kafka({', '.join([text(brokers or topic.kafka.brokers), text(topic.name), *options])})"


def store_at(url):
    return f"{'postgres' if url.startswith('postgres') else 'redis'}({text(url)})"


def client_options(options, **expressions):
    """`expressions` replace values, with `_` for each `.` of a name."""
    values = {name: text(value) for name, value in options.items()}
    values |= {name.replace("_", "."): expression for name, expression in expressions.items()}
    return "options: {" + ", ".join(f"`{name}`: {value}" for name, value in values.items()) + "}"


def word_count(store):
    """Of words.jsonl. `prefix` shows which run counted a word."""
    return f"""
        param follow = false;
        param prefix = "";
        state counts = {store};
        from jsonl("words.jsonl", schema: {{word: string}}, follow: $follow)
        | each word = $prefix + word
        | group_by word
        | persistent_aggregate count() into counts;
        query all_counts() = from counts | sort word;
    """


def add_words(trq, *words):
    trq.append("words.jsonl", [{"word": word} for word in words])


def numbered(*bounds):
    return [{"n": n} for n in range(*bounds)]


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])
