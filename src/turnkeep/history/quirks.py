"""What one model's API accepts, as data."""

from msgspec import Struct

WEB_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class Quirks(Struct, frozen=True, kw_only=True):
    """Each format has its defaults, adjusted by model name. `history(quirks={...})` overrides any field."""

    # Tool calls. The patterns must match whole; an id that does not is replaced.
    id_pattern: str = r"[a-zA-Z0-9_-]{1,64}"
    id_prefix: str = "call_"
    id_hash_length: int = 24
    optional_ids: bool = False
    name_pattern: str = r"[a-zA-Z0-9_-]{1,64}"
    results_in_call_order: bool = False
    text_beside_results: bool = False
    result_status: bool = True
    calls_last: bool = False
    background_calls: bool = False
    openai_item_ids: bool = False

    # Content.
    blank_text: bool = False
    blank_beside_text: bool = False
    empty_lists: bool = False
    empty_results: bool = True

    # Roles.
    system_first: bool = False  # system messages may open the list, rather than have their own field
    system_later: bool = False
    system_after_user: bool = False  # for those that came in this format
    system_role: bool = True
    assistant_first: bool = False
    assistant_last: bool = True
    assistant_twice: bool = True
    user_twice: bool = True
    user_after_results: bool = True

    # Reasoning.
    replay_reasoning: bool = True
    reasoning_bound_to_prefix: bool = False
    unsigned_reasoning: bool = False
    reasoning_last: bool = False
    reasoning_needs_follower: bool = False
    signed_calls: bool = False
    call_signatures: bool = True
    reasoning_required: bool = False

    # Media. A type that ends in "/" stands for its whole family.
    media_types: tuple[str, ...] = (*WEB_IMAGES, "application/pdf")
    refused_media_types: tuple[str, ...] = ()  # even in the format's own form
    result_media_types: tuple[str, ...] = ()
    url_media_types: tuple[str, ...] = ("image/",)
    url_schemes: tuple[str, ...] = ("http://", "https://")
    assistant_media: bool = False
    max_image_bytes: int = 15_000_000
    max_image_side: int = 8000
    many_images: int = 20
    many_images_side: int = 8000
    max_images: int = 500
    max_file_bytes: int = 24_000_000
    max_files: int = 100
    max_pdf_pages: int = 1000
    max_media_bytes: int = 24_000_000
