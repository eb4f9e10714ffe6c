"""A Discord bot that answers in threads and forum posts through `hf-mpc serve`.

pip install discord.py openai
DISCORD_TOKEN=... python examples/discord_bot.py
"""

import os

import discord
from openai import AsyncOpenAI

MAX_HISTORY_LENGTH = 50
MAX_MESSAGE_LENGTH = 2000  # Discord's limit, in characters
MAX_SOURCE_COUNT = 3


async def read_thread(thread: discord.Thread, bot_user: discord.ClientUser) -> list[dict]:
    """Return the opening post and the latest messages of `thread` as chat messages."""
    posts = {post.id: post async for post in thread.history(limit=MAX_HISTORY_LENGTH)}
    posts |= {post.id: post async for post in thread.history(limit=1, oldest_first=True)}
    messages, indices = [], {}
    for _, post in sorted(posts.items()):
        if post.type is discord.MessageType.thread_starter_message:
            post = post.reference.resolved  # the channel's message that the thread began from
        if not isinstance(post, discord.Message) or post.is_system() or not post.clean_content:
            continue
        role = "assistant" if post.author == bot_user else "user"
        message = {"role": role, "name": post.author.display_name, "content": post.clean_content}
        if post.reference and post.reference.message_id in indices:
            message["reply_to"] = indices[post.reference.message_id]
        indices[post.id] = len(messages)
        messages.append(message)
    return messages


def format_reply(text: str, sources: list[dict]) -> str:
    """Return `text` and the links of `sources`, within Discord's length limit."""
    links = ""
    for source in [source for source in sources if source.get("url")][:MAX_SOURCE_COUNT]:
        title = discord.utils.escape_markdown(" ".join((source.get("title") or "").split())[:100])
        link = f"\n- {title} <{source['url']}>"
        links += link if len(links + link) < MAX_MESSAGE_LENGTH // 2 else ""
    footer = f"\n\nSources:{links}" if links else ""
    return text[: MAX_MESSAGE_LENGTH - len(footer)] + footer


async def handle_message(
    post: discord.Message, bot_user: discord.ClientUser, server: AsyncOpenAI
) -> None:
    """Answer `post` if a person wrote it in a thread, unless the model abstains."""
    if post.author.bot or post.is_system() or not isinstance(post.channel, discord.Thread):
        return
    if not (messages := await read_thread(post.channel, bot_user)):
        return
    options = {"speaker": bot_user.display_name, "title": post.channel.name, "abstain": True}
    response = await server.chat.completions.create(
        model=(await server.models.list()).data[0].id, messages=messages, extra_body=options
    )
    if not response.abstained:
        text = format_reply(response.choices[0].message.content, response.sources)
        no_mentions = discord.AllowedMentions.none()
        await post.reply(text, allowed_mentions=no_mentions, suppress_embeds=True)


def main() -> None:
    """Connect to Discord, and run until interrupted."""
    server = AsyncOpenAI(
        base_url=os.environ.get("HF_MPC_URL", "http://127.0.0.1:8000/v1"),
        api_key=os.environ.get("HF_MPC_API_KEY", "none"),
    )
    intents = discord.Intents.default()
    intents.message_content = True
    client = discord.Client(intents=intents)

    @client.event
    async def on_message(post: discord.Message) -> None:
        await handle_message(post, client.user, server)

    client.run(os.environ["DISCORD_TOKEN"])


if __name__ == "__main__":
    main()
