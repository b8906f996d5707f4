"""Breaks and mends the lab's links."""

import time
from collections.abc import Callable

from bench.soak.site import Site
from lab.testbed import GATEWAYS, RAILS


def disturb(site: Site) -> None:
    lab, choice = site.lab, site.random.choice
    faults: tuple[Callable[[], None], ...] = (
        lambda: lab.blackhole(choice(RAILS + GATEWAYS)),
        lambda: lab.blackhole(choice(RAILS), choice(GATEWAYS)),
        lambda: lab.link_down(choice(RAILS + GATEWAYS)),
        lambda: lab.rate(choice(RAILS + GATEWAYS), lab.mbit // 10))
    while site.goes_on_after(6):
        if site.random.random() < 0.1:
            for gateway in GATEWAYS:
                lab.blackhole(gateway)
            site.count("whole outages")
        else:
            for fault in site.random.choices(faults, k=site.random.randint(1, 3)):
                fault()
                site.count("link faults")
        time.sleep(site.random.uniform(1, 8))
        lab.reset()
