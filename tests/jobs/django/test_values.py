"""Django's own kinds of value travel as what they equal."""

import sys
import textwrap


def test_djangos_choices_and_lazy_text_need_no_annotation(supervisor):
    source = """
        from django.conf import settings
        settings.configure(USE_I18N=False)
        from django.db import models
        from django.http import QueryDict
        from django.utils.translation import gettext_lazy
        from sched_protocol.values import pack, unpack

        Size = models.IntegerChoices("Size", "SMALL")
        State = models.TextChoices("State", "NEW")
        print(unpack(pack([Size.SMALL, State.NEW, gettext_lazy("Hello")], "it")))
        pack(QueryDict("a=1&a=2"), "it")
    """

    done = supervisor.run(sys.executable, "-c", textwrap.dedent(source), check=False)

    assert done.stdout == "[1, 'NEW', 'Hello']\n"
    assert "QueryDict is not a supported type" in done.stderr
