"""The public corpora: their sources, credits and reader options."""

from hf_mpc.corpora.build import DISCOURSE_CONFIGS, META_CONTEXT_CONFIGS, PublicCorpus
from hf_mpc.corpora.downloads import Download

CAMREST676 = PublicCorpus(
    title="CamRest676",
    summary="Dialogues in which a customer looks for a restaurant in Cambridge, collected by Wen "
    "et al. (2017). The splits are the usual ones: 406, 135 and 135 dialogues in file order.",
    homepage="https://doi.org/10.17863/CAM.6142",
    license="cc-by-4.0",
    terms="The corpus is licensed under CC BY 4.0.",
    citation="Tsung-Hsien Wen, David Vandyke, Nikola Mrkšić, Milica Gašić, Lina M. Rojas-Barahona, "
    "Pei-Hao Su, Stefan Ultes and Steve Young. 2017. A Network-based End-to-End Trainable "
    "Task-oriented Dialogue System. EACL.",
    official=Download(
        "https://www.repository.cam.ac.uk/bitstream/handle/1810/260970/CamRest676.zip",
        {"CamRest676.json": None},
    ),
    # The corpus names no people; its phone numbers belong to restaurants and are part of the task.
    reading={"format": "camrest", "anonymize": False},
    configs=META_CONTEXT_CONFIGS,
)

CDSC = PublicCorpus(
    title="Coarse Discourse Sequence Corpus",
    summary="Reddit threads whose posts the annotators of Zhang et al. (2017) labelled with "
    "discourse acts, with the texts of ConvoKit's edition. Splits go by a hash of the id.",
    homepage="https://convokit.cornell.edu/documentation/coarseDiscourse.html",
    license="unknown",
    terms="No licence is recorded here for the texts, which belong to their authors; check "
    "Reddit's terms and the source's.",
    citation="Amy X. Zhang, Bryan Culbertson and Praveen Paritosh. 2017. Characterizing Online "
    "Discussion Using Coarse Discourse Sequences. ICWSM.",
    official=Download(
        "https://zissou.infosci.cornell.edu/convokit/datasets/reddit-coarse-discourse-corpus/"
        "reddit-coarse-discourse-corpus.zip",
        {"utterances.jsonl": None, "conversations.json": None},
    ),
    reading={"format": "convokit", "clean": "discourse"},
    configs=DISCOURSE_CONFIGS,
)

MOLWENI = PublicCorpus(
    title="Molweni",
    summary="Ubuntu chat dialogues whose reply links and 16 discourse relations were labelled by "
    "the annotators of Li et al. (2020). A message's act is its relation to the one it answers. "
    "The test split is the corpus's own; where the source has no train file, its dev file is "
    "divided into train and validation.",
    homepage="https://github.com/HIT-SCIR/Molweni",
    license="apache-2.0",
    terms="The corpus is licensed under Apache-2.0.",
    citation="Jiaqi Li, Ming Liu, Min-Yen Kan, Zihao Zheng, Zekun Wang, Wenqiang Lei, Ting Liu and "
    "Bing Qin. 2020. Molweni: A Challenge Multiparty Dialogues-based Machine Reading "
    "Comprehension Dataset with Discourse Structure. COLING.",
    official=Download(
        "https://github.com/HIT-SCIR/Molweni/archive/2eb681d7e610ee3fda4ab3b4cc364554bd17ee67.zip",
        {
            "DP/train.json": None,
            "DP/dev.json": "472b23659fe390cf8bfd129902154b5e789cb95138a80f70e23f43dce838bbbb",
            "DP/test.json": "8657ca02410f33a5fd8cd1423d86aeef774daa45642c37050b8bd456d76039a6",
        },
    ),
    reading={"format": "molweni"},
    configs=DISCOURSE_CONFIGS,
)

MOVIE_REDDIT = PublicCorpus(
    title="Movie Reddit",
    summary="Threads from subreddits on film and television, rebuilt from Reddit dumps after "
    "Chernyavskiy and Ilvovsky (2023). Their paper does not list its 25 subreddits, so these are "
    "hf_mpc's choice. Acts are model-labelled. Threads are split by a hash of their id.",
    homepage="https://www.reddit.com",
    license="unknown",
    terms="The texts have no stated licence and belong to their authors; check Reddit's terms.",
    citation="Alexander Chernyavskiy and Dmitry Ilvovsky. 2023. Transformer-based Multi-Party "
    "Conversation Generation using Dialogue Discourse Acts Planning. SIGDIAL.",
    official="it is rebuilt from Reddit dumps in Pushshift's format, which have no official URL",
    reading={"format": "reddit", "subreddits": "movie-reddit", "clean": "discourse"},
    configs=DISCOURSE_CONFIGS,
    needs_parser=True,
)

UBUNTU_IRC = PublicCorpus(
    title="Ubuntu IRC",
    summary="Conversations from the #ubuntu help channel, with the reply links that the "
    "annotators of Kummerfeld et al. (2019) marked. The splits are the corpus's own.",
    homepage="https://github.com/jkkummerfeld/irc-disentanglement",
    license="cc-by-4.0",
    terms="The corpus is licensed under CC BY 4.0.",
    citation="Jonathan K. Kummerfeld, Sai R. Gouravajhala, Joseph Peper, Vignesh Athreya, Chulaka "
    "Gunasekara, Jatin Ganhotra, Siva Sankalp Patel, Lazaros Polymenakos and Walter S. Lasecki. "
    "2019. A Large-Scale Corpus for Conversation Disentanglement. ACL.",
    official=Download(
        "https://github.com/jkkummerfeld/irc-disentanglement/archive/82ed04f9.zip",
        {
            "data/train/*.raw.txt": (
                "67305f1f69c9616f4f36b08b04902f2888cae6fd1b328c1183ff79b81aa7df34"
            ),
            "data/train/*.annotation.txt": (
                "1cb310f8ec409630da9dc8fa59610483465feb6fb151de608c71bc6932ec8f54"
            ),
            "data/dev/*.raw.txt": (
                "899273494f24869329b924abec396c9ab9f6eba2bed14e3cc88a5aea68e84838"
            ),
            "data/dev/*.annotation.txt": (
                "6b991d674d253d0366ddedfddd3599c698898b2938f456dc5697e375a3771837"
            ),
            "data/test/*.raw.txt": (
                "96e286cc1b8431c9c5b49ecee4b2bbf19ae2dcfdb8431e7a22458ec67d1d45d6"
            ),
            "data/test/*.annotation.txt": (
                "e6c22cad521c8a3f75242e1f3a30c929ea0a58cda603c1247738d0195996b976"
            ),
        },
    ),
    reading={"format": "irc", "clean": "meta-context"},
    configs=META_CONTEXT_CONFIGS,
)

UBUNTU_V2 = PublicCorpus(
    title="Ubuntu Dialogue Corpus 2.0",
    summary="Two-person help dialogues that Lowe et al. (2015) drew from the Ubuntu chat logs. "
    "The wrong replies of its ranking task are left out. The splits are the corpus's own.",
    homepage="https://github.com/rkadlec/ubuntu-ranking-dataset-creator",
    license="unknown",
    terms="No licence is recorded here for the dialogues; check the source's terms.",
    citation="Ryan Lowe, Nissan Pow, Iulian Serban and Joelle Pineau. 2015. The Ubuntu Dialogue "
    "Corpus: A Large Dataset for Research in Unstructured Multi-Turn Dialogue Systems. SIGDIAL.",
    official="its authors publish a generator and no CSV files; run the one at "
    "https://github.com/rkadlec/ubuntu-ranking-dataset-creator",
    reading={"format": "ubuntu"},
    configs=META_CONTEXT_CONFIGS,
)

CORPORA = {
    "camrest676": CAMREST676,
    "cdsc": CDSC,
    "molweni": MOLWENI,
    "movie_reddit": MOVIE_REDDIT,
    "ubuntu_irc": UBUNTU_IRC,
    "ubuntu_v2": UBUNTU_V2,
}
