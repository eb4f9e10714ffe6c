"""The bots' handlers, with fake platform objects and a loopback chat server."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import discord
import openai
import pytest

from examples import discord_bot, slack_bot
from tests.server.helpers import ScriptedModel, serve_model

URL = "https://forum.example.org/t/1"
SOURCES = [
    {"title": "Wifi *drops* <!channel>", "url": URL, "answer": "Reboot."},
    {"title": "Unlinked", "url": None, "answer": "Wait."},
]
BOT_USER = SimpleNamespace(display_name="helpbot", bot=True)


@pytest.fixture(scope="module")
def shared_server():
    model = ScriptedModel("user1: ask @everyone or <!here> & <@U1>")
    with serve_model(model, index=SimpleNamespace(search=lambda *_, **__: SOURCES)) as server:
        server.model = model
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.model.responds, shared_server.model.batches = True, []
    return shared_server


def handle_discord_post(server, last_author=None):
    thread = Mock(discord.Thread)
    thread.name = "No wifi"
    posts = []
    for number, (name, text) in enumerate([("Ana", "No wifi"), ("Raj", "Which?"), ("Kim", "Same")]):
        author = SimpleNamespace(display_name=name, bot=False)
        post = Mock(discord.Message, id=number, author=author, clean_content=text, channel=thread)
        post.reference = SimpleNamespace(message_id=0) if number == 2 else None
        post.is_system.return_value, post.reply = False, AsyncMock()
        posts.append(post)
    posts[-1].author = last_author or posts[-1].author

    async def iterate_history(limit, oldest_first=False):
        for post in (posts if oldest_first else posts[::-1])[:limit]:
            yield post

    async def handle_post():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            await discord_bot.handle_message(posts[-1], BOT_USER, client)

    thread.history = iterate_history
    asyncio.run(handle_post())
    return posts[-1].reply


def handle_slack_event(server, **event_fields):
    names = {"U1": "Ana", "U2": "Raj", "UBOT": "helpbot"}
    posts = [
        {"ts": "1.0", "user": "U1", "text": "No wifi &amp; no <https://a.example/b|link>"},
        {"ts": "2.0", "user": "U2", "text": "<@U1> which card?"},
    ]
    slack = Mock(slack_bot.WebClient)
    slack.users_info = lambda user: {"user": {"profile": {"display_name": names[user]}}}
    slack.conversations_replies.return_value = [{"messages": posts[:1]}, {"messages": posts}]
    event = {**posts[-1], "channel": "C1", "thread_ts": "1.0", **event_fields}
    slack_bot.handle_message(event, slack, "UBOT", server.client)
    return slack.chat_postMessage


def test_discord_bot_links_sources_and_pings_nobody(server):
    reply = handle_discord_post(server)
    [text], options = reply.call_args
    assert text.startswith("Ana: ask @everyone")
    assert text.endswith(f"Sources:\n- Wifi \\*drops\\* <!channel> <{URL}>")
    assert options["allowed_mentions"].to_dict() == {"parse": []}
    assert "user3 to user1\nSame" in server.model.batches[0][0]


def test_discord_reply_fits_the_length_limit():
    text = discord_bot.format_reply("x" * 3000, SOURCES)
    assert len(text) == discord_bot.MAX_MESSAGE_LENGTH
    assert text.endswith(f"<{URL}>")


def test_slack_bot_links_sources_and_pings_nobody(server):
    options = handle_slack_event(server).call_args.kwargs
    assert options["text"] == (
        "Ana: ask @everyone or &lt;!here&gt; &amp; &lt;@U1&gt;"
        f"\n\nSources:\n• <{URL}|Wifi *drops* &lt;!channel&gt;>"
    )
    assert (options["thread_ts"], options["link_names"]) == ("1.0", False)
    [[prompt]] = server.model.batches
    assert prompt.count("No wifi & no https://a.example/b") == 1
    assert "user1 which card?" in prompt


def test_bots_ignore_bots_and_edits(server):
    handle_discord_post(server, last_author=BOT_USER).assert_not_called()
    handle_slack_event(server, bot_id="B1").assert_not_called()
    handle_slack_event(server, subtype="message_changed").assert_not_called()


def test_bots_are_silent_on_abstention(server):
    server.model.responds = False
    handle_discord_post(server).assert_not_called()
    handle_slack_event(server).assert_not_called()
