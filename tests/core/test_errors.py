from jaxhar.core.errors import listing, suggestion


def test_a_long_list_is_cut_short_unless_it_holds_the_valid_choices():
    names = [f"key{number}" for number in range(40)]
    assert listing(names, 2) == "key0, key1 and 38 more"
    assert listing(names, None) == ", ".join(names)
    assert suggestion("other", names) == f"Choose from {', '.join(names)}."


def test_a_close_name_is_suggested_in_its_own_letter_case():
    assert suggestion("walkng", ["Sitting", "Walking"]) == "Did you mean Walking?"
