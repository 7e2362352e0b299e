"""Platforms that amaranth-boards lacks, or that need a change."""

from typing import Any

from amaranth.build import Attrs, Clock, Pins, PinsN, Resource
from amaranth.vendor import XilinxPlatform
from amaranth_boards.icebreaker import ICEBreakerPlatform
from amaranth_boards.resources import ButtonResources, LEDResources, SwitchResources, UARTResource
from amaranth_boards.tang_nano_9k import TangNano9kPlatform

_3V3 = Attrs(IOSTANDARD="LVCMOS33")


class _DigilentPlatform(XilinxPlatform):
    """The pins of each are those of Digilent's master constraints for revision B."""

    connectors = ()

    def toolchain_prepare(self, fragment: Any, name: str, **options: Any) -> Any:
        voltage = (
            "set_property CFGBVS VCCO [current_design]\nset_property CONFIG_VOLTAGE 3.3 [current_design]"
        )
        return super().toolchain_prepare(fragment, name, add_constraints=voltage, **options)


class Basys3Platform(_DigilentPlatform):
    device, package, speed, default_clk = "xc7a35t", "cpg236", "1", "clk100"
    resources = (
        Resource("clk100", 0, Pins("W5", dir="i"), Clock(100e6), _3V3),
        *SwitchResources(pins="V17 V16 W16 W17 W15 V15 W14 W13 V2 T3 T2 R3 W2 U1 T1 R2", attrs=_3V3),
        *LEDResources(pins="U16 E19 U19 V19 W18 U15 U14 V14 V13 V3 W3 U3 P3 N3 P1 L1", attrs=_3V3),
        *ButtonResources(pins="U18 T18 W19 T17 U17", attrs=_3V3),
        UARTResource(0, rx="B18", tx="A18", attrs=_3V3),
    )


class Nexys4Platform(_DigilentPlatform):
    """The board with cellular RAM. It has the Nexys 4 DDR's FPGA, with other switches and LEDs."""

    device = "xc7a100t"
    package = "csg324"
    speed = "1"
    default_clk = "clk100"
    default_rst = "rst"
    resources = (
        Resource("clk100", 0, Pins("E3", dir="i"), Clock(100e6), _3V3),
        Resource("rst", 0, PinsN("C12", dir="i"), _3V3),
        *SwitchResources(pins="U9 U8 R7 R6 R5 V7 V6 V5 U4 V2 U2 T3 T1 R3 P3 P4", attrs=_3V3),
        *LEDResources(pins="T8 V9 R8 T6 T5 T4 U7 U6 V4 U3 V1 R1 P5 U1 R2 P2", attrs=_3V3),
        *ButtonResources(pins="E16 F15 T16 R10 V10", attrs=_3V3),
        UARTResource(0, rx="C4", tx="D4", attrs=_3V3),
    )


def icebreaker() -> Any:
    """With the buttons and LEDs of its break-off section."""
    platform = ICEBreakerPlatform()
    platform.add_resources(platform.break_off_pmod)
    return platform


def ulx3s(variant: type) -> Any:
    """With the ESP32's GPIO0 as a resource of its own: left low, it lets the ESP32 reset the FPGA.

    It is L2 on older boards, and F1 from v3.1.6. Before that F1 is the ESP32's enable, which other parts
    may hold low, so it is only pulled up.
    """
    platform = variant()
    old = Resource("esp32_gpio0", 0, Pins("L2", dir="o"), Attrs(IO_TYPE="LVCMOS33"))
    new = Resource("esp32_gpio0", 1, Pins("F1", dir="i"), Attrs(IO_TYPE="LVCMOS33", PULLMODE="UP"))
    platform.add_resources([old, new])
    return platform


def tang_nano_9k() -> Any:
    """Its LEDs and buttons are in a bank of 1.8 V, which amaranth-boards gives as 3.3 V."""
    platform, attrs = TangNano9kPlatform(), Attrs(IO_TYPE="LVCMOS18")
    for (name, number), resource in platform.resources.items():
        if name in ("led", "button"):
            platform.resources[name, number] = Resource(name, number, *resource.ios, attrs)
    return platform
