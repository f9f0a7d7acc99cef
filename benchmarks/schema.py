"""What the generator and the contenders agree on."""

ITEMS = 10_000
"""Rows of the dimension that small events look up."""

AVRO_SCHEMA = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "user", "type": "long"},
        {"name": "item", "type": "long"},
        {"name": "kind", "type": "string"},
        {"name": "amount", "type": "long"},
        {"name": "ref", "type": "string"},
        {"name": "country", "type": "string"},
    ],
}

PROTO = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Event {
  int64 id = 1;
  google.protobuf.Timestamp at = 2;
  int64 user = 3;
  int64 item = 4;
  string kind = 5;
  int64 amount = 6;
  string ref = 7;
  string country = 8;
}
"""

HIT_REST = {
    "EventType": "pageview",
    "CounterID": 1,
    "ClientTimeZone": 60,
    "Sign": 1,
    "URL": "https://shop.example/product/$item",
    "Referer": "https://$kind.example/",
    "Title": "Product $item",
    **dict.fromkeys(["UTMSource", "UTMMedium", "UTMCampaign", "UTMContent", "UTMTerm"], ""),
    "LastTrafficSource": "$kind",
    "HasGCLID": 0,
    "YCLID": 0,
    "Browser": "Chrome",
    "BrowserMajorVersion": 140,
    "BrowserLanguage": "de",
    "OperatingSystem": "Android",
    "OperatingSystemRoot": "Android",
    "DeviceCategory": 2,
    "MobilePhoneModel": "Pixel 9",
    "ScreenWidth": 412,
    "ScreenHeight": 915,
    "IPAddress": "203.0.113.7",
    "RegionCountry": "$country",
    "RegionCity": "City $country",
    "RegionCountryID": 96,
    "RegionCityID": 100,
    "GoalsReached": [1],
    "ParsedParamsKey1": ["A"],
    **{f"purchase{name}": [] for name in ("ID", "Revenue", "Currency", "Coupon")},
    "productID": ["P$item"],
    "productName": ["coffee P$item"],
    "productCategory": ["coffee"],
    "productPrice": [1999],
    "productQuantity": [1],
    "productEventType": ["add"],
    "ecommerce": "",
}
"""The 42 keys of a hit that its contract does not check. `$name` varies from hit to hit."""


def shop_of(item):
    return f"shop-{item % 50}"
