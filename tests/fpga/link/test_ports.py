import pytest
import serial

from hwnn import HwnnError
from hwnn.fpga.link.transports import SerialPort


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("PermissionError(13, 'Zugriff verweigert', None, 5)", "COM4: this port is busy"),
        ("FileNotFoundError(2, 'The system cannot find the file', None, 2)", "COM4: there is no such port"),
    ],
)
def test_errors_as_pyserial_gives_them_on_windows(monkeypatch, cause, message):
    def refuse(*_, **__):
        raise serial.SerialException(f"could not open port 'COM4': {cause}")

    monkeypatch.setattr(serial, "Serial", refuse)
    with pytest.raises(HwnnError, match=message):
        SerialPort("COM4", 2_000_000)
