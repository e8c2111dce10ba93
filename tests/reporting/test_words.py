import math

from malca.reporting.words import length, without_shared_folder


def test_lengths_have_three_digits_and_no_exponent():
    values = 0.000012345, -0.5, 12.345, 98765.0, -7e-16, math.nan
    assert [length(value) for value in values] == ["0.0000123", "-0.5", "12.3", "98800", "0", "none"]


def test_names_lose_only_the_folder_that_they_share():
    assert without_shared_folder(["/home/site/day1/a.laz", "/home/site/day2/a.laz"]) == ["day1/a.laz", "day2/a.laz"]
    assert without_shared_folder([r"C:\site\a.e57#0", r"C:\site\a.e57#1"]) == ["a.e57#0", "a.e57#1"]
    assert without_shared_folder(["scan 0", "scan 1"]) == ["scan 0", "scan 1"]
