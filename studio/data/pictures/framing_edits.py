"""The edits that say which part of a picture is learnt."""

from studio.data.edits import Kinds

FRAMING_EDITS: Kinds = ()
