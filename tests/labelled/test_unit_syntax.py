"""The unit parser agrees with UDUNITS, and derived units are valid in both UDUNITS and pint."""

import re

import cf_units
import numpy as np
import pint
import pytest

from tests.samples import make_scattered_field
from xned.labelled.units import Unit

UNITS_BY_SOURCE = {
    "CF canonical units": """
        1; 1e-3; 1e-6; 1e-9; 1e-12; 0.001; %; m; m2; m3; m-1; m-2; m-3; s; s-1; s-2; K; K2; Pa; kg; J; W; N; Hz;
        rad; sr; sr-1; mol; day; year; degree; degree_C; m s-1; m s-2; m2 s-1; m2 s-2; m2 s-3; m3 s-1; m3 s-2;
        m4 s-1; m2 s; m-1 s-1; m-2 s-1; m-3 s-1; m-1 sr-1; m2 s rad-1; m2 kg-1; m2 mol-1; m3 m-3; m year-1; kg m-2;
        kg m-3; kg s-1; kg kg-1; kg m-1 s-1; kg m-2 s-1; kg m-3 s-1; kg m-1 s-2; kg degree_C m-2; kg2 s-2; g kg-1;
        g m-2; K s-1; K m-1; K m; K m s-1; K Pa s-1; K m2 kg-1 s-1; K kg m-2; Pa s; Pa s-1; Pa m; Pa m-1; Pa m s-1;
        Pa2 s-2; Pa-1; N m-1; N m-2; J kg-1; J m-2; J m-3; J kg-1 K-1; W m-1; W m-2; W kg-1; W s m-2; W m-2 sr-1;
        W m-2 m-1 sr-1; W m-1 K-1; W m-2 sr-1 (m-1)-1; mol m-2; mol m-3; mol kg-1; mol s-1; mol mol-1; mol m-2 s-1;
        mol m-3 s-1; mol m-2 s-1 sr-1; S m-1; Bq m-2; Bq m-3; Bq s m-3; radian; degree s-1; degree m-1; s m-1; dbar;
        1e-3 s-1; 1e-3 kg m-2; 1e-6 s-1""",
    "CMIP": """
        degC; degC2; degC kg m-2; km2; 1e6 km2; 1e3 km3; 10^6 m3 s-1; 1e-06; 1e-09; 0.001 kg m-2; mm; mm/day;
        mm d-1; mm day-1; kg/m2/s; W/m2; W/m^2; m/s; m^2/s^2; kg/kg; hPa; Pa/s; K/day; yr; days; hours; seconds;
        sverdrup; PW; Pg yr-1; Tg/yr; g m-2 d-1; umol m-2 s-1; micron; um; ppm; ppmv; ppb; ppbv; pptv; DU; Dobson;
        PVU; (m/s)2; cm-3""",
    "coordinates": """
        degrees; Degrees; degree_east; degrees_east; degree_E; degrees_E; degreeE; degreesE; degree_north;
        degrees_north; degree_N; degrees_N; degreeN; degreesN; degrees_west; degree_W; degree_T; degrees_true;
        degreesT; arc_degree; angular_degree; arcmin; arcsec; radians; meter; meters; metre; metres; Meter; METERS;
        km; kilometers; cm; nm; centimeters; ft; feet; foot; US_survey_foot; US_survey_feet; inch; inches; mile;
        miles; nmile; nautical_mile; fathom; yard; hectare; acre; min; minutes; h; hr; sec; ms; microseconds; weeks;
        months; years; kyr; 100 m""",
    "Argo, WOD and gliders": """
        degree_Celsius; degrees_Celsius; degrees_C; deg_C; Celsius; celsius; °C; degF; degree_F; fahrenheit; kelvin;
        Kelvin; degK; degrees_K; decibar; decibars; bar; mbar; millibar; millibars; atm; uatm; microatm; kPa; mmHg;
        psi; 10000.0 Pa; micromole/kg; umol/kg; mmol/m3; mmol m-3; umol/L; umol l-1; nmol/kg; pmol/kg; ml/l; mL L-1;
        mg/m3; mg m-3; mg/L; ug/l; ug L-1; ug m-3; µg/m3; ng m-3; kg/m^3; kg.m-3; g/cm3; g/kg; S/m; mS/cm; mS.cm-1;
        uS/cm; S; H; mV; V; volts; ohm m; W/m^2/nm; uW/cm^2/nm; cm/s; cm s-1; m.s-1; m/sec; knots; knot; kt; count;
        percent; 1/m""",
    "ERA5": """
        m s**-1; m**2 s**-2; kg m**-2; kg m**-3; kg kg**-1; J m**-2; W m**-2; J kg**-1; N m**-2 s; Pa s**-1; s**-1;
        m**3 m**-3; m**2 m**-2; kg m**-2 s**-1; kg m**-1 s**-1; K m**2 kg**-1 s**-1; K kg m**-2; W m**-1; m**-1;
        m**2 s radian**-1""",
    "MODIS and other satellites": """
        W/m^2/um/sr; W m-2 um-1 sr-1; mW m-2 sr-1 (cm-1)-1; mW cm^-2 um^-1 sr^-1; Watts/m^2/micrometer/steradian;
        mg m^-3; m^-1; sr^-1; mol m^-3; m^2/m^2; kg/m^2; g/m^2; J/m^2/day; MJ m-2 d-1; mm/hr; mm h-1; km/h; cm3/cm3;
        molecules/cm2; molec cm-2; 1e15 molecules cm-2; mol/m2; GHz; MW; nT; gamma; W/(m2 K); kg/(m2 s); m²;
        kg m-2 yr-1""",
}
LABELS = sorted({label.strip() for labels in UNITS_BY_SOURCE.values() for label in labels.split(";")})
REGISTRY = pint.UnitRegistry()


def get_tolerance(label):
    """UDUNITS has the tropical year and the US survey foot where pint has the Julian year and the foot."""
    return 1e-4 if re.search("year|yr|month|acre|fathom", label) else 1e-6


def get_base_label(udunits_unit):
    """Return the SI base units of `udunits_unit`, without its scale and offset."""
    return udunits_unit.definition.split(" @ ")[0].split()[-1]


@pytest.mark.parametrize("label", LABELS)
def test_conversion_matches_udunits(label):
    reference = cf_units.Unit(label)
    base_label = get_base_label(reference)
    zero, one = reference.convert(np.array([0.0, 1.0]), base_label)
    actual = Unit(label).compute_conversion(Unit(base_label))
    assert actual == pytest.approx((one - zero, zero), rel=get_tolerance(label), abs=0)


@pytest.mark.parametrize("label", [label for label in LABELS if label != "1"])
def test_derived_units_match_in_udunits_and_pint(label):
    unit, reference = Unit(label), cf_units.Unit(cf_units.Unit(label).definition.split(" @ ")[0])
    for derived, expected in [
        (unit.get_squared_unit(), reference**2),
        (unit.get_squared_unit().get_root_unit(), (reference**2).root(2)),
        (unit.divide_by(Unit("km")), reference / cf_units.Unit("km")),
        (Unit("degC").divide_by(unit), cf_units.Unit("K") / reference),
    ]:
        expected_scale = pytest.approx(expected.convert(1.0, get_base_label(expected)), rel=get_tolerance(label), abs=0)
        assert cf_units.Unit(derived.attribute_value).convert(1.0, get_base_label(expected)) == expected_scale
        assert REGISTRY.Quantity(derived.attribute_value).to_base_units().magnitude == expected_scale


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("degC", "K^2"),
        ("m s-1", "m^2 / s^2"),
        ("psu", "psu^2"),
        ("mg Ca/L", "mg^2 Ca^2 / l^2"),
        ("g C m-2", "g^2 C^2 / m^4"),
    ],
)
def test_squared_unit_keeps_names(label, expected):
    assert Unit(label).get_squared_unit().attribute_value.replace("L", "l") == expected


@pytest.mark.filterwarnings("ignore::xned.XnedWarning")
@pytest.mark.parametrize("label", ["degC", "degF", "m/s"])
def test_result_attributes_are_valid_in_udunits_and_pint(label):
    data = make_scattered_field(80).assign_attrs(units=label)
    data = data.assign_coords({name: data[name].assign_attrs(units="km") for name in "xy"})
    fit = data.ned.regress(["x", "y"], bandwidth=0.4)
    results = [
        fit.interval(),
        fit.gradient(),
        fit.validate(),
        data.ned.variogram(["x", "y"]),
        data.ned.mean(["x", "y"]),
    ]
    labels = {v.attrs["units"] for result in results for v in result.variables.values() if "units" in v.attrs}
    assert len(labels) >= 4
    for actual in labels:
        assert cf_units.Unit(actual).is_udunits()
        assert REGISTRY.Quantity(1, actual).magnitude == 1
