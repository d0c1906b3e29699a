"""Random corpora and blends, and a model in plain Python of what their shards must hold."""

import json
import math
from collections import Counter, deque
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

from support.blends import WORDS, by_default, lowest
from support.documents import write
from support.shuffle import batches, grouped, permuted, remote_batches

QUESTIONS = {name: " ".join(f"{name}{n}" for n in range(9)) for name in ("quiz", "exam")}


def random_rows(rng, docs, known):
    """Some rows copy a text in `known`, to which all are added, and some quote a question."""
    rows = []
    for _ in range(docs):
        text, chance = (
            " ".join([f"d{len(known)}", *rng.choices(WORDS, k=rng.randrange(9))]),
            rng.random(),
        )
        if chance < 0.15 and known:
            text = rng.choice(known)
        elif chance > 0.9:
            text += " " + rng.choice(list(QUESTIONS.values()))
        rows.append({"text": text, "score": len(known) % 4, "id": len(known)})
        known.append(text)
    return rows


@dataclass(eq=False)
class Place:
    """A folder or a repository."""

    name: str
    remote: bool
    train: dict
    splits: dict
    """The rows of the files that are named as validation or test."""

    @classmethod
    def random(cls, rng, name, known, remote=False):
        files, most = (rng.randint(9, 20), 12) if remote else (rng.randint(2, 5), 80)
        train = {
            f"train-{n:02d}.jsonl": random_rows(rng, rng.randint(most // 3, most), known)
            for n in range(files)
        }
        named = [split for split in ("validation", "test") if rng.random() < 0.3]
        return cls(name, remote, train, {split: random_rows(rng, 8, known) for split in named})

    @property
    def path(self):
        return f"hf://org/{self.name}" if self.remote else self.name

    def save(self, folder, hub):
        files = self.train | {f"{split}.jsonl": rows for split, rows in self.splits.items()}
        files = {n: "".join(json.dumps(row) + "\n" for row in rows) for n, rows in files.items()}
        if self.remote:
            hub.commit(f"org/{self.name}", files)
        for name, content in {} if self.remote else files.items():
            write(folder / self.name / name, content.encode())


@dataclass(frozen=True)
class View:
    place: Place
    least_score: int = 0
    dedup: str = "none"
    least_tokens: int = 0
    most_tokens: int | None = None
    against: Place | None = None

    @property
    def name(self):
        others = f"{self.least_tokens}-{self.most_tokens}-{self.against and self.against.name}"
        return f"{self.place.name}-{self.least_score}-{self.dedup}-{others}"

    @property
    def is_bucket(self):
        return bool(self.least_tokens or self.most_tokens)

    def fits(self, text):
        return self.least_tokens <= len(text) <= (self.most_tokens or math.inf)

    @property
    def keys(self):
        where = f"score >= {self.least_score}" if self.least_score else None
        lengths = {"min_tokens": self.least_tokens, "max_tokens": self.most_tokens}
        against = [self.against.path] if self.against else []
        return {"where": where, "dedup": self.dedup, "dedup_against": against} | lengths

    def entry(self, weight=1):
        return {"name": self.name, "path": self.place.path, "weight": weight} | self.keys

    def chosen(self, *files):
        found = (row["text"] for rows in files for row in rows if row["score"] >= self.least_score)
        return list(filter(self.fits, found))

    def validation(self, val_docs=None):
        place = self.place
        if val_docs is None and "validation" in place.splits:
            return self.chosen(place.splits["validation"])
        found = []
        for names in remote_batches(place.train) if place.remote else [place.train]:
            found += self.chosen(*map(place.train.get, names))
            if len(set(found)) >= (val_docs or 0):
                break
        return by_default(found) if val_docs is None else lowest(found, val_docs)


@dataclass
class Phase:
    weights: dict
    tokens: float
    questions: tuple = ()
    valid: list = field(default_factory=list)
    """The views that its blend file lists as `valid`."""


class Files:
    """What the views of one place share."""

    def __init__(self, place, order):
        self.rows, self.readers, self.uses, self.stages = place.train, [], Counter(), []
        self.in_turn = [n for b in batches(self.rows, *order, remote=place.remote) for n in b]

    def begin(self, views):
        """What new views choose comes after what the earlier ones choose of the opened files."""
        known = self.stages[-1][0] if self.stages else set()
        if (scores := known | {v.least_score for v in views if v.dedup != "none"}) != known:
            opened = (name for r in self.readers if r.view.dedup != "none" for name in r.counted)
            for last in self.stages[-1:]:
                last[1] = 1 + max(map(self.in_turn.index, opened))
            self.stages.append([scores, None])

    def originals(self):
        found = {}
        for scores, files in self.stages:
            for name in self.in_turn[:files]:
                for number, row in enumerate(self.rows[name]):
                    if row["score"] >= min(scores):
                        found.setdefault(row["text"], (name, number))
        return found


class Reader:
    """Gives a view's training texts, epoch after epoch."""

    def __init__(self, view, model, files):
        self.view, self.model, self.rows, self.files = view, model, view.place.train, files
        self.questions, self.opened, self.counted, self.epoch = (), set(), {}, 0
        self.left, self.salt, self.queue, self.put_back = None, None, deque(), deque()
        self.batches = batches(self.rows, *model.order, remote=view.place.remote)
        other = view.against
        others = [*other.train.values(), *other.splits.values()] if other else []
        self.barred = {row["text"] for rows in others for row in rows}
        self.groups = self._groups()

    @property
    def reserves(self):
        return self.view.is_bucket or len(self.files.readers) > 1

    def _groups(self):
        files = {name: [row["text"] for row in rows] for name, rows in self.rows.items()}
        for epoch in count():
            for left, salt in grouped(files, *self.model.order, epoch, self.view.place.remote):
                names = {name for name, _ in left}
                for name in (
                    n for batch in filter(names.intersection, self.batches) for n in batch
                ):
                    self.opened.update(self.view.chosen(self.rows[name]))
                    docs = sum(self.keeps(name, n) for n in range(len(self.rows[name])))
                    self.counted.setdefault(name, docs)
                yield left, salt, epoch

    def _next_group(self):
        return self.put_back.popleft() if self.put_back else next(self.groups)

    def _text(self, document):
        return self.rows[document[0]][document[1]]["text"]

    def keeps(self, name, number):
        row = self.rows[name][number]
        return (
            row["score"] >= self.view.least_score
            and row["text"] not in self.model.held
            and row["text"] not in self.barred
            and not any(QUESTIONS[each] in row["text"] for each in self.questions)
            and (self.view.dedup == "none" or self.originals[row["text"]] == (name, number))
        )

    def _arrange(self):
        self.queue = deque(permuted([each for each in self.left if self.keeps(*each)], self.salt))

    def begin(self, questions):
        self.originals, before, self.questions = self.files.originals(), self.questions, questions
        if questions != before and self.left is not None:
            self._arrange()

    def width(self):
        if self.left is not None:
            self.put_back.appendleft((self.left, self.salt, self.epoch))
        self.left = None
        self.put_back.appendleft(self._next_group())
        sizes = {n: sum(len(json.dumps(row)) + 1 for row in rows) for n, rows in self.rows.items()}
        docs = sum(self.counted.values()) * (
            sum(sizes.values()) / sum(map(sizes.get, self.counted))
        )
        return -self.view.least_tokens, self.view.most_tokens or math.inf, docs

    def reserve(self, tokens, once):
        """Queue documents with so many tokens: in epoch n, those used at most n times."""
        self.queue, self.reserved, uses = deque(), [], self.files.uses
        while tokens > 0:
            left, salt, epoch = group = self._next_group()
            if once and epoch:
                return
            self.reserved.append(group)
            kept = (d for d in left if self.keeps(*d) and self.view.fits(self._text(d)))
            for document in permuted([d for d in kept if uses[d] <= epoch], salt):
                if tokens > 0:
                    tokens -= len(self._text(document)) + 1
                    uses[document] += 1
                    self.queue.append((group, document))

    def release(self):
        self.files.uses.subtract(document for _, document in self.queue)
        self.put_back.extendleft(reversed(self.reserved))

    def take(self):
        if self.reserves:
            if not self.queue:
                return None
            group, taken = self.queue.popleft()
            while self.reserved[0] is not group:
                del self.reserved[0]
            left, salt, _ = group
        else:
            while not self.queue:
                self.left, self.salt, self.epoch = self._next_group()
                self._arrange()
            left, salt, taken = self.left, self.salt, self.queue.popleft()
            self.files.uses[taken] += 1
        at = left.index(taken)
        del left[0 if salt is None else at : at + 1]
        return self._text(taken)


class AlreadyTrainedOnError(Exception):
    """A `valid` list has text that an earlier phase may have taken."""


class Model:
    def __init__(self, shuffle, seed=0, val_docs=None):
        self.order, self._val_docs = (shuffle, seed), val_docs
        self.held, self._validation, self._readers, self._files = set(), {}, {}, {}

    @property
    def validation(self):
        return [text for texts in self._validation.values() for text in texts]

    def epochs(self, view):
        """Return the mean use of a view's documents, or None if the build can only estimate it."""
        reader = self._readers[view]
        if view.is_bucket or len(reader.counted) < len(reader.rows):
            return None
        every = ((name, n) for name, rows in reader.rows.items() for n in range(len(rows)))
        uses = [reader.files.uses[each] for each in every if reader.keeps(*each)]
        return sum(uses) / len(uses)

    def _hold_out(self, phase):
        used = set().union(*(reader.opened for reader in self._readers.values())) - self.held
        for view in phase.valid:
            if used.intersection(found := view.chosen(*view.place.train.values())):
                raise AlreadyTrainedOnError
            self._validation.setdefault(view, found)
        for view in phase.weights:
            if not phase.valid and view not in self._validation:
                found = view.validation(self._val_docs)
                self._validation[view] = [text for text in found if text not in used]
            self.held |= set(View(view.place).chosen(*view.place.splits.values())) - used
        self.held.update(self.validation)

    def run(self, phase, once=False):
        """Return the texts of the next phase, which ends with the first epoch if `once`."""
        self._hold_out(phase)
        for place in {view.place for view in phase.weights}:
            files = self._files.setdefault(place, Files(place, self.order))
            files.begin(views := [view for view in phase.weights if view.place is place])
            for view in (view for view in views if view not in self._readers):
                files.readers.append(self._readers.setdefault(view, Reader(view, self, files)))
        for view in phase.weights:
            self._readers[view].begin(phase.questions)
        reserving = [each for each in map(self._readers.get, phase.weights) if each.reserves]
        for reader in sorted(reserving, key=Reader.width):
            share = Fraction(phase.weights[reader.view], sum(phase.weights.values()))
            reader.reserve(share * phase.tokens, once)
        taken, texts = dict.fromkeys(phase.weights, 0), []
        while (total := sum(taken.values())) < phase.tokens:
            unit = Fraction(total, sum(phase.weights.values()))
            view = max(taken, key=lambda view: phase.weights[view] * unit - taken[view])
            text = self._readers[view].take()
            if once and (text is None or self._readers[view].epoch):
                break
            texts.append(text[: min(len(text), phase.tokens - total - 1)])
            taken[view] += len(text) + 1
        for reader in reserving:
            reader.release()
        return texts
