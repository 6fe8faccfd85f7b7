"""A purchase through the kit, whose gate also knows each button's label."""

from tests.support.approvals import on_call
from tests.support.checkout import Checkout


def test_only_the_order_asks_and_its_prompt_has_the_page_s_total(kit, lab):
    shop = Checkout(lab.site("hearth.example"))
    kit.allow(shop, approvals=True)
    asked = on_call(kit.task)

    kit.goto(shop.url("/login"))
    kit.type("[name=user]", "dana")
    kit.click("button")
    kit.click("#Kettle button")
    kit.goto(shop.url("/checkout/address"))
    kit.submit("[name=postcode]")
    assert not asked
    kit.click("button")

    assert [approval["summary"].rpartition(". ")[2] for approval in asked] == [
        "Its page said “Order total £129.00”"
    ]
    assert shop.orders == [["Kettle"]]
