import pytest

from pipeline.recipe.ini.parser import parse_text
from tests.recipe.ini.reading import refusal, values


@pytest.fixture
def recipe(tmp_path):
    def with_templates(**templates):
        for name, text in templates.items():
            (tmp_path / f"{name}.tpl").write_text(text)
        return tmp_path / "r.ini"

    return with_templates


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{N}} {{SECTION_NAME}} {{SECTION_FILE_NAME}}", "2 use t.tpl"),
        ("{% block N %}{{#}}{{.P}}{% endblock %}", "0a1b"),
        ("{% for I in range(N) %}{% for J in range(I, 3) %}{{I}}{{J}},{% endfor %}{% endfor %}", "00,01,02,11,12,"),
        ("{% if N == 2 %}a{% else %}b{% endif %}{% if N != 2 %}c{% else %}d{% endif %}", "ad"),
        ("{% if N exists %}a{% endif %}{% if M not_exists %}b{% endif %}{% if M exists %}{{M}}{% endif %}", "ab"),
        ("{% set M %}{{N}}0{% endset %}$({{M}} + 1)", "21"),
        ("{% include part.tpl %}", "<2>"),
        ("${PARENT_SECTION_NAME} ${PREV_SECTION_NAME}", "use before"),
        ("{{LATE}}", "8"),
    ],
)
def test_a_template_renders(recipe, template, value):
    path = recipe(t=f"[made]\nK={template}\n", part="<{{N}}>")
    text = "$ONE=1\n[before]\n[use@t.tpl]\nN=$(${ONE} + 1)\nN[0].P=a\nN[1].P=b\nLATE=$([after]X * 2)\n[after]\nX=4"
    assert values(text, path) == {"made.K": value, "after.X": "4"}


def test_each_use_has_its_own_variables_and_keeps_its_place_in_the_order(recipe):
    path = recipe(
        outer="$V={{P}}\n[{{SECTION_NAME}}.a]\nK=${V}\n[{{SECTION_NAME}}.in@inner.tpl]\n",
        inner="[{{SECTION_NAME}}]\nK=i",
    )
    found = values("[x@outer.tpl]\nP=1\n[y@outer.tpl]\nP=2", path)
    assert list(found.items()) == [("x.a.K", "1"), ("x.in.K", "i"), ("y.a.K", "2"), ("y.in.K", "i")]


@pytest.mark.parametrize(
    "template",
    [
        "; C:\\\nK=2",
        "; {{DIR}}\nK=2",
        "; note {% if N exists %}\nL=1\n{% endif %}K=2",
        "{% include part.tpl %}K=2",
        "K=2\n; {% include key.tpl %}",
    ],
)
def test_a_comment_in_a_template_hides_its_own_line_and_no_other(recipe, template):
    path = recipe(t=f"[s]\n{template}", part="; no line end", key="L=1")
    assert values('[a@t.tpl]\nDIR="C:\\"', path) == {"s.K": "2"}


def test_a_parameter_cannot_have_two_values(recipe):
    assert "r.ini:3: the parameter N is set twice" in str(refusal("[a@t.tpl]\nN=1\nN=2", recipe(t="")))


def test_a_rendered_line_is_placed_in_the_template(recipe):
    path = recipe(t="{% for I in range(2) %}\n[s{{I}}]\n\nWidth={{I}}\n{% endfor %}")
    place = parse_text("[a@t.tpl]", path).sections["s1"].get("Width").place
    assert (str(place), place.text) == ("t.tpl:4", "Width=1")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("[again@t.tpl]", "t.tpl includes itself: t.tpl -> t.tpl"),
        ("{% include t.tpl %}{% include t.tpl %}", "includes itself"),
        ("{% include gone.tpl %}", "there is no template file"),
        ("\n{{SIZ}}", "t.tpl:2: the template parameter SIZ is not defined"),
        ("{% if M == 1 %}{% endif %}", "M is not defined"),
        ("{% for SIZE in range(2) %}{% endfor %}", "already a parameter"),
        ("{% for I in range(999999999999) %}{% endfor %}", "100,000 steps"),
        ("{% for I in range(2000) %};" + "x" * 999 + "\n{% endfor %}", "1,048,576 characters"),
        ("{% if SIZE exists %}", "never closed"),
        ("{% endfor %}", "matches no open tag"),
        ("{% while 1 %}", "no template tag"),
    ],
    ids=range(11),
)
def test_a_bad_template_names_its_cause(recipe, template, cause):
    assert cause in str(refusal("[a@t.tpl]\nSIZE=1", recipe(t=template)))
