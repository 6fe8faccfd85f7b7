"""outgate run --listener --allow example.com -- python with_selenium.py https://example.com/"""

import os
import sys

from selenium import webdriver
from selenium.webdriver.common.by import By

# Selenium talks to its driver over loopback. The browser's flags below outrank this exception.
os.environ["no_proxy"] = "localhost"

options = webdriver.ChromeOptions()
options.binary_location = os.environ.get("CHROMIUM", "/usr/bin/chromium")
for flag in (
    "--headless",
    # Selenium has no dependable way to send a proxy login, so it uses the task's listener.
    f"--proxy-server={os.environ['OUTGATE_LISTENER_URL']}",
    "--proxy-bypass-list=<-loopback>",
    f"--ignore-certificate-errors-spki-list={os.environ['OUTGATE_CA_SPKI']}",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
    "--disable-quic",
    "--autofill-server-url=http://127.0.0.1:1/",  # no look-up at Google for each form
):
    options.add_argument(flag)

# Naming the driver keeps Selenium Manager from downloading one and sending statistics.
service = webdriver.ChromeService(os.environ.get("CHROMEDRIVER", "/usr/bin/chromedriver"))
with webdriver.Chrome(options, service) as driver:
    driver.get(sys.argv[1])
    print(driver.find_element(By.TAG_NAME, "body").text)
