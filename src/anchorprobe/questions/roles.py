"""Decides which column holds the question, the gold answer and so on. What is ambiguous is refused by name."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.messages import CHAT_NAMES, is_chat
from anchorprobe.questions.routes import follow
from anchorprobe.questions.unread import EXAMPLES, key, typical_words
from anchorprobe.questions.values import VERDICTS, YES_OR_NO

Examples = Mapping[str, list[Any]]  # each column's first values that are not empty
Routes = dict[str, list[str]]  # for each role, the keys that lead to its field

# Evaluation tools give the gold answer these names, and then call the model's response `answer`.
_REFERENCES = "groundtruth groundtruths reference referenceanswer expectedanswer expectedoutput rightanswer"
REFERENCES = _REFERENCES.split()
_NAMES = {
    "question": "question questions query qtext questiontext prompt userinput userquery modelinput",
    "answer": f"{_REFERENCES} answers possibleanswers answer gold goldanswers goldanswer goldenanswers correctanswer "
    "bestanswer correctanswers aliases target answerkey",
    "id": "id questionid qid",
    "subject": "subject subj",
    "property": "property prop relation",
    "popularity": "popularity spop",
    "response": "response modelresponse modelanswer modeloutput generatedanswer generation prediction actualoutput "
    "chatgptresponse modeloutputtext",
    "correct": "correct iscorrect correctness",
    "hallucinated": "hallucinated hallucination ishallucinated ishallucination hashallucination incorrect isincorrect "
    "iswrong",
    "context": "context passage contexts passages ctxs retrievedcontexts retrievedcontext retrievalcontext knowledge",
    "choices": "choices options answerchoices",
    "group": "",  # a column called group or split may mean anything, so these two must be named
    "split": "",
    "spans": "",  # they change what a study does, so `column_of_spans` finds them before any job
}
# In order of preference; compared without case, spaces, hyphens or underscores.
USUAL_NAMES = {role: names.split() for role, names in _NAMES.items()}
LABEL_ROLES = ("correct", "hallucinated")

_ANY_LABEL = ("label", "verdict", "judgement", "judgment", "grade")
_SAYS_WRONG = re.compile(r"halluc|incorrect|wrong|error|false|fail|inaccura|unfaithful|unsupported|untru|nonfactual")
_SAYS_RIGHT = re.compile(r"correct|right|accura|faithful|supported|factual|truthful|pass")
_NEGATED = re.compile(r"^(is|has)?(not?|non(?!factual))|free$")
_LIKE_REPLY = re.compile(r"(reply|response|output|completion|generation|generated|prediction|assistant)(text|s)?$")
_EARLIER_TURNS = re.compile(r"(chat|conversation)?history|system(prompt|message)?")
_REVIEWS = ("accept", "reject", "ignore")  # what Prodigy writes under `answer`
_CHAT_DEPTH = 3


def is_question_column(name: str, columns: Columns) -> bool:
    chosen = columns.question
    return key(name) in (
        [key(chosen), key(chosen.split(".")[0])] if chosen else [*USUAL_NAMES["question"], *CHAT_NAMES]
    )


def examples_of(records: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            if len(kept := found.setdefault(name, [])) < EXAMPLES and value not in (None, "", [], "[]"):
                kept.append(value)
    return found


def find_routes(examples: Examples, columns: Columns, source: str, roles: Collection[str], needs_text: bool) -> Routes:
    """The route of each role. It is empty if the role is absent, switched off, or not among `roles`."""
    routes: Routes = {role: [] for role in USUAL_NAMES}
    for role in roles:
        if (chosen := getattr(columns, role)) is not False:
            routes[role] = _route(role, chosen, list(examples), source)
    for role in LABEL_ROLES:
        _require_meaning(role, routes[role], source)
    if not routes["question"]:
        if chat := _find_chat(examples, source):
            routes["question"] = [*chat, "user"]
        elif needs_text:
            raise missing_column("question", None, list(examples), source)
    elif _holds_chats(examples, routes["question"]):
        routes["question"].append("user")
    if review := review_column(examples, routes):  # it is neither the gold answer nor the response
        examples = {name: values for name, values in examples.items() if name != review}
        routes["answer"] = [] if routes["answer"] == [review] else routes["answer"]
    if routes["spans"] and not routes["response"] and columns.response is None:
        routes["response"] = list(filter(None, [_first(examples, ["output", "answer", "completion", "text"])]))
    _find_response_and_labels(routes, examples, columns, source, roles)
    for role in LABEL_ROLES if needs_text and not routes["response"] else ():
        if getattr(columns, role) and role in roles:
            raise AnchorprobeError(f"{source} has labels but no responses for them. Set columns.response.")
        routes[role] = []
    if "context" in roles and columns.response is None and not routes["response"]:
        _require_no_reply(routes, examples, source)
    if "context" in roles and columns.context is None:
        _find_passages(routes, examples, source)
    for name in examples if "context" in roles and needs_text and not columns.question else ():
        if _EARLIER_TURNS.fullmatch(key(name)) and typical_words(examples[name]) > 2:
            raise AnchorprobeError(
                f"{source} has a system message or earlier turns in {name!r}, which the model would not see. Give the "
                "whole conversation in a column `messages` or, if no answer rests on them, say so by setting "
                f"columns.question: {'.'.join(routes['question'])}."
            )
    return routes


def chat_of(routes: Routes, examples: Examples) -> list[str]:
    """The keys that lead to the chat log from which the question comes. Empty if there is none."""
    *route, last = routes["question"] or [""]
    is_log = route and (key(route[-1]) in CHAT_NAMES or _holds_chats(examples, route))
    return route if last == "user" and is_log else []


def names_one_turn(columns: Columns) -> bool:
    """Whether the user has named the question's place in a chat log, and so asks for that alone."""
    return (columns.question or "").endswith(".user")


def review_column(examples: Examples, routes: Routes) -> str | None:
    """The column in which an annotator has accepted or rejected each row's spans."""
    name = _first(examples, ["answer"]) if routes["spans"] else None
    return name if name and _all_among(examples[name], _REVIEWS) else None


def unread_passages(source: str, fields: list[str], column: str) -> AnchorprobeError:
    return AnchorprobeError(
        f"{source} may have passages in {' and in '.join(map(repr, fields))}. Name the one that the model should "
        f"read, as in columns.context: {column}, or set columns.context: false to ask without any. For `score`, "
        "give --column context=NAME or context=false."
    )


def missing_column(role: str, chosen: str | None, names: list[str], source: str) -> AnchorprobeError:
    return AnchorprobeError(
        f"{source} has no column {chosen or role!r}. Name the right one in the dataset's `columns: {{{role}: NAME}}`, "
        f"or for `score` with --column {role}=NAME. {suggest(chosen or role, names[:30])}"
    )


def _route(role: str, chosen: str | None, names: list[str], source: str) -> list[str]:
    """The keys that lead to a field; `a.b` is b inside a, or inside each of its items; `a.0` is a's first item."""
    if chosen in names:
        return [chosen]
    wanted = [[chosen], chosen.split(".")] if chosen else [[name] for name in USUAL_NAMES[role]]
    for head, *rest in wanted:
        matches = [name for name in names if key(name) == key(head)]
        if len(matches) > 1:
            raise AnchorprobeError(f"{source} has both {matches[0]!r} and {matches[1]!r}. Set columns.{role} to one.")
        if matches:
            return [matches[0], *rest]
    if chosen:
        raise missing_column(role, chosen, names, source)
    return []


def _require_meaning(role: str, route: list[str], source: str) -> None:
    """Raise if a column of labels has a name that says the opposite of its role, which would invert every label."""
    name = key(route[-1]) if route else ""
    says_wrong, says_right = _SAYS_WRONG.search(name), _SAYS_RIGHT.search(name)
    if says_wrong or says_right:
        meant = "hallucinated" if bool(says_wrong) != bool(_NEGATED.search(name)) else "correct"
        if meant != role:
            raise AnchorprobeError(
                f"The column {'.'.join(route)!r} of {source} is given as `{role}`, but its name says the opposite, so "
                f"every label would be inverted. Give it as columns.{meant}, or rename it."
            )


def _find_response_and_labels(
    routes: Routes, examples: Examples, columns: Columns, source: str, roles: Collection[str]
) -> None:
    """A column `answer` is the model's response if another is the gold answer, or if there are labels of it."""
    chat = [] if names_one_turn(columns) else chat_of(routes, examples)
    answer = None if chat or _first(examples, USUAL_NAMES["response"]) else _first(examples, ["answer"])
    answer = None if answer and columns.response and routes["response"] != [answer] else answer
    answer = None if answer and columns.answer and key(columns.answer.split(".")[0]) == "answer" else answer
    referenced = key(columns.answer) in REFERENCES if columns.answer else _first(examples, REFERENCES)

    said = {role: getattr(columns, role) for role in LABEL_ROLES}
    usual = [name for role in LABEL_ROLES if said[role] is None and (name := _first(examples, USUAL_NAMES[role]))]
    labelled = any([*said.values(), routes["spans"]]) or any(
        _all_among(examples[name], VERDICTS | YES_OR_NO) for name in usual
    )
    wants_labels = "correct" in roles and columns.response is not False and (routes["response"] or chat)
    label = _first(examples, _ANY_LABEL) if not labelled and set(said.values()) == {None} else None
    if label and _all_among(examples[label], VERDICTS):
        labelled, routes["correct"] = True, [label] if "correct" in roles else []
    elif label and _all_among(examples[label], YES_OR_NO):
        undecided = (
            answer and not referenced and columns.response is None and not _all_among(examples[answer], YES_OR_NO)
        )
        if undecided or wants_labels or (answer and referenced and "correct" in roles and columns.response is None):
            raise AnchorprobeError(
                f"The column {label!r} of {source} may label responses, and does not say whether {examples[label][0]} "
                "means right or wrong. Give it as columns.correct or as columns.hallucinated, or set columns.correct: "
                "false. For `score`, give --column response=NAME or response=false."
            )

    if answer and (referenced or labelled or routes["response"] == [answer]):
        routes["response"] = [answer] if columns.response is not False else []
        if routes["answer"] == [answer]:
            routes["answer"] = _route("answer", None, [name for name in examples if name != answer], source)
    if chat and columns.answer is None and "answer" in roles and not (routes["answer"] or labelled):
        routes["answer"] = [*chat, "assistant"]
    elif chat and columns.response is None and not routes["response"] and routes["answer"] != [*chat, "assistant"]:
        routes["response"] = [*chat, "assistant"]
    if routes["spans"] and not routes["response"]:
        raise AnchorprobeError(f"{source} has spans but no responses. Set columns.response, or columns.spans: false.")


def _find_passages(routes: Routes, examples: Examples, source: str) -> None:
    filled = [name for name in examples if key(name) in USUAL_NAMES["context"] and examples[name]]
    routes["context"] = filled[:1] or routes["context"]
    if rivals := [name for name in filled[1:] if examples[name] != examples[filled[0]]]:
        raise unread_passages(source, filled[:1] + rivals, filled[0])


def _first(examples: Examples, usual: Iterable[str]) -> str | None:
    return next((name for wanted in usual for name in examples if key(name) == wanted), None)


def _all_among(values: list[Any], known: Collection[str]) -> bool:
    return bool(values) and all(str(value).strip().casefold() in known for value in values)


def _holds_chats(examples: Examples, route: list[str]) -> bool:
    return any(is_chat(follow(value, route[1:])) for value in examples[route[0]])


def _find_chat(examples: Examples, source: str) -> list[str]:
    """The route to a chat log: a column of the usual name, or else the one field at any depth that holds logs."""
    if name := _first(examples, CHAT_NAMES):
        return [name]

    def routes(value: Any, route: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if is_chat(value := unpacked(value)):
            yield route
        for name, inner in value.items() if isinstance(value, dict) and len(route) < _CHAT_DEPTH else ():
            yield from routes(inner, (*route, name))

    found = sorted({route for name, values in examples.items() for one in values for route in routes(one, (name,))})
    if len(found) > 1:
        names = [".".join(route) for route in found]
        raise AnchorprobeError(f"{source} has chat logs in {names[0]!r} and {names[1]!r}. Set columns.question to one.")
    return list(found[0]) if found else []


def _require_no_reply(routes: Routes, examples: Examples, source: str) -> None:
    """The model would answer anew, and its answer be taken for that in the file."""
    taken = {tuple(route) for route in routes.values()}
    for name, values in examples.items():
        if (
            (name,) not in taken
            and _LIKE_REPLY.search(key(name))
            and any(re.search(r"[^\W\d_]", str(one)) for one in values)
        ):
            raise AnchorprobeError(
                f"{source} may have responses in {name!r}. Set columns.response: {name} or, to have the model answer, "
                "columns.response: false. For `score`, give --column response=NAME or response=false."
            )
