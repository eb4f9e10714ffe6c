"""A Slack bot that answers in threads through `hf-mpc serve`.

pip install slack-bolt openai
SLACK_BOT_TOKEN=xoxb-... SLACK_APP_TOKEN=xapp-... python examples/slack_bot.py
"""

import html
import os
import re
from functools import lru_cache

from openai import OpenAI
from slack_bolt import App
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_sdk import WebClient

MAX_HISTORY_LENGTH = 50
MAX_SOURCE_COUNT = 3
USER_SUBTYPES = (None, "file_share", "thread_broadcast")


@lru_cache(maxsize=4096)
def get_user_name(slack: WebClient, user_id: str) -> str:
    """Return the name that Slack shows for `user_id`."""
    profile = slack.users_info(user=user_id)["user"]["profile"]
    return profile.get("display_name") or profile.get("real_name") or user_id


def read_thread(slack: WebClient, channel: str, thread_ts: str, bot_user_id: str) -> list[dict]:
    """Return the opening post and the latest messages of a thread as chat messages."""
    pages = slack.conversations_replies(channel=channel, ts=thread_ts, limit=200)
    # Every page repeats the opening post.
    posts_by_time = {post["ts"]: post for page in pages for post in page["messages"]}
    posts = [post for _, post in sorted(posts_by_time.items()) if post.get("user")]
    messages = []
    for post in posts[:1] + posts[1:][-MAX_HISTORY_LENGTH:]:
        text = post.get("text", "")
        text = re.sub(r"<@(\w+)[^>]*>", lambda match: f"@{get_user_name(slack, match[1])}", text)
        text = html.unescape(re.sub(r"<([^|>]*)[^>]*>", r"\1", text))
        role = "assistant" if post["user"] == bot_user_id else "user"
        messages.append({"role": role, "name": get_user_name(slack, post["user"]), "content": text})
    return messages


def format_reply(text: str, sources: list[dict]) -> str:
    """Return `text` and the links of `sources`. A mention needs `<`, so escaped text has none."""
    links = [
        f"\n• <{html.escape(source['url'], quote=False)}|"
        f"{html.escape(source.get('title') or source['url'], quote=False)}>"
        for source in sources
        if (source.get("url") or "").startswith(("http://", "https://"))
    ]
    footer = "\n\nSources:" + "".join(links[:MAX_SOURCE_COUNT]) if links else ""
    return html.escape(text, quote=False) + footer


def handle_message(event: dict, slack: WebClient, bot_user_id: str, server: OpenAI) -> None:
    """Answer the message `event` if a person wrote it, unless the model abstains."""
    if event.get("bot_id") or event.get("subtype") not in USER_SUBTYPES:
        return
    channel, thread_ts = event["channel"], event.get("thread_ts", event["ts"])
    response = server.chat.completions.create(
        model=server.models.list().data[0].id,
        messages=read_thread(slack, channel, thread_ts, bot_user_id),
        extra_body={"speaker": get_user_name(slack, bot_user_id), "abstain": True},
    )
    if not response.abstained:
        text = format_reply(response.choices[0].message.content, response.sources)
        slack.chat_postMessage(
            channel=channel, thread_ts=thread_ts, text=text, link_names=False, unfurl_links=False
        )


def main() -> None:
    """Connect to Slack in Socket Mode, and run until interrupted."""
    server = OpenAI(
        base_url=os.environ.get("HF_MPC_URL", "http://127.0.0.1:8000/v1"),
        api_key=os.environ.get("HF_MPC_API_KEY", "none"),
    )
    app = App(token=os.environ["SLACK_BOT_TOKEN"])

    @app.event("message")
    def on_message(event: dict, context: dict) -> None:
        handle_message(event, app.client, context["bot_user_id"], server)

    SocketModeHandler(app, os.environ["SLACK_APP_TOKEN"]).start()


if __name__ == "__main__":
    main()
