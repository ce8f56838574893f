"""A table of page views with the 105 columns of ClickBench's, and about its shares of distinct and empty values.

Rows come in visits, which are about four views by one user of one site. Within a row group they are in order of site
(`CounterID`), day and user, and the row groups are in order of site and day.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..datasets import SEED, Directory
from .hits_text import SITES, Ints, Texts, mix, page_key

ROW_GROUP = 250_000
DAY = 86_400
# July 2013.
FIRST_DAY, DAYS = 15_887, 31

# What the queries look for.
SITE = 62
USER = 435_090_932_899_640_449
FRONT_PAGE_HASH = int(mix(np.array([SITE << 32]), 0)[0])

# A column is NAME:TYPE, where the type is the bits of an int, `s` for a string, `d` for a date or `t` for a time.
# Then, unless `row_group` has a rule for it, come what decides its value (`u` the user, `v` the visit, `r` the row),
# how many values it has besides 0 or the empty string, and the percentage of rows that have one of those.
LAYOUT = """
    WatchID:64 JavaEnable:16:u:1:70 Title:s GoodEvent:16:u:1:100 EventTime:t EventDate:d CounterID:32 ClientIP:32
    RegionID:32:u:9000:100 UserID:64 CounterClass:16:v:2:3 OS:16:u:90:99 UserAgent:16:u:80:99 URL:s Referer:s
    IsRefresh:16:r:1:7 RefererCategoryID:16:v:16000:70 RefererRegionID:32:v:1000:70 URLCategoryID:16:v:16000:60
    URLRegionID:32:v:400:60 ResolutionWidth:16 ResolutionHeight:16 ResolutionDepth:16:u:8:98 FlashMajor:16:u:15:88
    FlashMinor:16:u:9:85 FlashMinor2:s:u:300:80 NetMajor:16:u:4:25 NetMinor:16:u:5:22 UserAgentMajor:16:u:60:98
    UserAgentMinor:s:u:100:99 CookieEnable:16:u:1:99 JavascriptEnable:16:u:1:99 IsMobile:16:u:1:7
    MobilePhone:16:u:40:7 MobilePhoneModel:s:u:165:5.6 Params:s:v:3:0.1 IPNetworkID:32:u:150000:100
    TraficSourceID:16 SearchEngineID:16 SearchPhrase:s AdvEngineID:16:v:18:0.63 IsArtifical:16:r:1:5
    WindowClientWidth:16 WindowClientHeight:16 ClientTimeZone:16:u:50:98 ClientEventTime:t
    SilverlightVersion1:16:u:5:45 SilverlightVersion2:16:u:3:40 SilverlightVersion3:32:u:90:45
    SilverlightVersion4:16:u:2:0.1 PageCharset:s:v:12:98 CodeVersion:32:v:300:99 IsLink:16:r:1:7
    IsDownload:16:r:1:0.5 IsNotBounce:16:r:1:3 FUniqID:64 OriginalURL:s HID:32 IsOldCounter:16:v:1:0.1
    IsEvent:16:v:1:0.1 IsParameter:16:v:1:0.1 DontCountHits:16:r:1:10 WithHash:16:v:1:0.5 HitColor:s:v:4:100
    LocalEventTime:t Age:16:u:5:65 Sex:16:u:2:65 Income:16:u:3:65 Interests:16:u:12000:55 Robotness:16:u:250:8
    RemoteIP:32 WindowName:32:v:30000:12 OpenerName:32:v:3000:1 HistoryLength:16:r:200:30
    BrowserLanguage:s:u:90:99 BrowserCountry:s:u:140:90 SocialNetwork:s:v:1:0 SocialAction:s:v:1:0
    HTTPError:16:v:6:0.1 SendTiming:32:r:20000:12 DNSTiming:32:r:5000:8 ConnectTiming:32:r:8000:20
    ResponseStartTiming:32:r:30000:40 ResponseEndTiming:32:r:30000:38 FetchTiming:32:r:30000:25
    SocialSourceNetworkID:16:v:10:1 SocialSourcePage:s:v:5000:0.5 ParamPrice:64:v:500:0.01
    ParamOrderID:s:v:1000:0.01 ParamCurrency:s:v:2:100 ParamCurrencyID:16:v:2:0.01
    OpenstatServiceName:s:v:40:0.5 OpenstatCampaignID:s:v:2000:0.5 OpenstatAdID:s:v:15000:0.5
    OpenstatSourceID:s:v:500:0.5 UTMSource:s:v:700:1.5 UTMMedium:s:v:100:1.3 UTMCampaign:s:v:5000:1.3
    UTMContent:s:v:8000:0.4 UTMTerm:s:v:15000:0.5 FromTag:s:v:300:0.4 HasGCLID:16:v:1:0.3 RefererHash:64
    URLHash:64 CLID:32:v:200:1
"""
COLUMNS = [column.split(":") for column in LAYOUT.split()]
TYPES = {"16": pa.int16(), "32": pa.int32(), "64": pa.int64(), "s": pa.string()}
TYPES |= {"d": pa.date32(), "t": pa.timestamp("us")}
SCHEMA = pa.schema([pa.field(name, TYPES[kind], nullable=False) for name, kind, *_ in COLUMNS])
WIDTHS = np.array([1366, 1920, 1280, 1024, 1600, 1440, 1680, 768, 320, 1360, 1152, 2560, *range(240, 2400, 7)])
SOURCES = np.array([-1, 0, 1, 2, 5, 6, 4, 7, 8])


def by_zipf(fractions: NDArray[np.float64], count: int | Ints) -> Ints:
    """Turns even fractions into numbers below `count`, each as likely as the inverse of its rank."""
    return np.exp(fractions * np.log(count + 1.0)).astype(np.int64) - 1


def fractions_of(keys: Ints, salt: int) -> NDArray[np.float64]:
    return (mix(keys, salt) >> 10) / 2.0**53


def site_ends(random: np.random.Generator, rows: int) -> Ints:
    """The row at which each site ends. The largest has about a tenth of them."""
    weights = random.permutation(1 / np.arange(1, SITES + 1))
    weights[SITE] = 0.015 * weights.sum()
    ends: Ints = np.round(weights.cumsum() / weights.sum() * rows).astype(np.int64)
    return ends


def plain_column(fractions: NDArray[np.float64], kind: str, count: int, percentage: float, texts: Texts) -> Any:
    """The rows with the lowest fractions have a value."""
    present = fractions < percentage / 100
    values = np.zeros(len(fractions), np.int32)
    values[present] = 1 + by_zipf(fractions[present] * 100 / percentage, count)
    if kind == "s":
        return pa.concat_arrays([pa.array([""]), texts.words[:count]]).take(values)
    return pa.array(values.astype(f"int{kind}"))


def row_group(random: np.random.Generator, texts: Texts, ends: Ints, positions: Ints) -> Any:
    count, rows = len(positions), int(ends[-1])
    site = np.searchsorted(ends, positions, side="right")
    site_rows = np.diff(ends, prepend=0)[site]
    day = FIRST_DAY + DAYS * (positions - ends[site] + site_rows) // site_rows
    site_day = site * 100_000 + day
    is_first = (random.random(count) < 0.24) | (np.diff(site_day, prepend=-1) != 0)
    visit, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
    visits = len(firsts)

    def chance(share: float) -> NDArray[np.bool_]:
        return random.random(count) < share

    users = mix((0.4 * rows * random.random(visits) ** 2).astype(np.int64), 10)
    users[visit[positions == rows // 2]] = USER
    users = users[np.lexsort((users, site_day[firsts]))]

    waited = random.integers(1, 120, count).cumsum()
    start = random.triangular(0, 0.7 * DAY, DAY, visits).astype(np.int64)
    seconds = day * DAY + (start[visit] + waited - waited[firsts][visit]) % DAY

    page = by_zipf(random.random(count), site_rows // 2 + 1)
    url = page_key(site, page)
    # A view that does not come from its own site mostly comes from one of a few others.
    other = page_key(by_zipf(random.random(count) ** 2, SITES), by_zipf(random.random(count), rows // 200))
    referer = np.where(chance(0.55), page_key(site, by_zipf(random.random(count), site_rows // 2 + 1)), other)
    has_referer, has_search = chance(0.81), chance(0.13)
    search = by_zipf(random.random(count) ** 0.6, rows // 2)

    address = mix(mix(users, 11) % (rows // 7), 12) % (2**32 - 8) - (2**31 - 8)
    width = WIDTHS[by_zipf(fractions_of(users, 13) ** 2, len(WIDTHS))]
    values = {
        "WatchID": random.integers(2**62, 2**63, count),
        "Title": texts.titles(page_key(site, page // 3), chance(0.85)),
        "EventTime": seconds * 1_000_000,
        "EventDate": day.astype(np.int32),
        "CounterID": site,
        "ClientIP": address[visit],
        "UserID": users[visit],
        "URL": texts.urls(url, chance(0.999)),
        "Referer": texts.urls(referer, has_referer),
        "ResolutionWidth": width[visit],
        "ResolutionHeight": (width * 9 // 16)[visit],
        "TraficSourceID": np.where(has_search, 3, SOURCES[by_zipf(random.random(count), len(SOURCES))]),
        "SearchEngineID": has_search * (1 + by_zipf(random.random(count) ** 3, 90)),
        "SearchPhrase": texts.searches(search, has_search),
        "WindowClientWidth": (width - by_zipf(fractions_of(users, 14), 200))[visit],
        "WindowClientHeight": (width * 9 // 16 - by_zipf(fractions_of(users, 15), 130))[visit],
        "ClientEventTime": (seconds + (mix(users, 16) % 600 - 300)[visit]) * 1_000_000,
        "FUniqID": (mix(users, 17) * (fractions_of(users, 18) < 0.85))[visit],
        "OriginalURL": texts.urls(url, (random.random(visits) < 0.15)[visit]),
        "HID": random.integers(0, 2**30, count),
        "LocalEventTime": (seconds + 3600 * by_zipf(fractions_of(users, 19), 10)[visit]) * 1_000_000,
        "RemoteIP": np.where(fractions_of(users, 20) < 0.9, address, address // 2)[visit],
        "RefererHash": mix(referer, 0) * has_referer,
        "URLHash": mix(url, 0),
    }
    for number, (name, kind, *rule) in enumerate(COLUMNS):
        if not rule:
            continue
        level, distinct, percentage = rule
        if level == "u":
            # The three columns about phones share a salt, so that the same users have them.
            fractions = fractions_of(users, 21 if "Mobile" in name else 100 + number)
        else:
            fractions = random.random(count if level == "r" else visits)
        column = plain_column(fractions, kind, int(distinct), float(percentage), texts)
        values[name] = column if level == "r" else column.take(visit)
    return pa.table([values[name] for name in SCHEMA.names], names=SCHEMA.names).cast(SCHEMA)


def write_hits(rows: int, directory: Path) -> None:
    random = np.random.default_rng(SEED)
    texts, ends = Texts(random), site_ends(random, rows)
    with pq.ParquetWriter(directory / "hits.parquet", SCHEMA, compression="snappy") as writer:
        for start in range(0, rows, ROW_GROUP):
            writer.write_table(row_group(random, texts, ends, np.arange(start, min(start + ROW_GROUP, rows))))


def dataset(rows: int) -> Directory:
    return Directory(f"hits-{rows}", partial(write_hits, rows))
