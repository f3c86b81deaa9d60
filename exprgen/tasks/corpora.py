"""The built-in corpora, by the names that the commands take."""

from exprgen.tasks.corpus import corpus
from exprgen.tasks.law_corpus import law_corpus

CORPORA = {"random": corpus, "laws": law_corpus}
