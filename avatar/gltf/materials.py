"""The base colour that glTF's materials and textures give each vertex, and adding a texture."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image
from scipy import sparse

from avatar.gltf.primitive import Primitive
from avatar.support.files import reading
from avatar.support.glb import Glb, embedded

_GAMMA = 2.2  # between glTF's linear factors and the sRGB of textures, nearly
_CLAMP_TO_EDGE, _MIRRORED_REPEAT = 33071, 33648
_IMAGE_EXTENSIONS = ("EXT_texture_webp", "EXT_texture_avif", "KHR_texture_basisu")


def vertex_colours(glb: Glb, primitives: Iterable[Primitive], blends: Iterable[Any] | None = None) -> np.ndarray:
    """(V, 3) the colours of all `primitives`' vertices, in sRGB from 0 to 255.

    blends: for each primitive, a matrix (N, V) that interpolates its vertices, to give the colours of those N points.
    """
    colours, images, given = [], {}, iter(blends or ())
    for primitive in primitives:
        blend = next(given) if blends else sparse.eye_array(len(primitive.vertices))
        material = glb.item("materials", primitive.entry["material"]) if "material" in primitive.entry else {}
        surface, kind = material.get("pbrMetallicRoughness", {}), "baseColor"
        if glossy := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
            surface, kind = glossy, "diffuse"
        colour = np.tile(surface.get(f"{kind}Factor", [1.0] * 4)[:3], (blend.shape[0], 1))
        if "COLOR_0" in primitive.entry["attributes"]:
            colour = colour * (blend @ primitive.attribute("COLOR_0")[:, :3])
        if use := surface.get(f"{kind}Texture"):
            texture = glb.item("textures", use["index"])
            offers = [texture, *(texture.get("extensions", {}).get(name, {}) for name in _IMAGE_EXTENSIONS)]
            if sources := [offer["source"] for offer in offers if "source" in offer]:
                if sources[0] not in images:
                    images[sources[0]] = _pixels(glb, sources[0])
                sampler = glb.item("samplers", texture["sampler"]) if "sampler" in texture else {}
                texels = _sample(images[sources[0]], sampler, blend @ _coordinates(primitive, use))
                colour = colour * (texels / 255) ** _GAMMA
        colours.append(colour)
    return (255 * np.vstack(colours).clip(0, 1) ** (1 / _GAMMA)).round().astype(np.uint8)


def add_texture(glb: Glb, picture: Image.Image) -> int:
    """Append `picture` as a JPEG, and return its texture's index."""
    picture.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=90)
    image = glb.append("images", {"bufferView": glb.add_view(file.getvalue()), "mimeType": "image/jpeg"})
    return glb.append("textures", {"source": image})


def _pixels(glb: Glb, index: int) -> np.ndarray:
    image = glb.item("images", index)
    data = embedded(image["uri"]) if "uri" in image else bytes(glb.view(image["bufferView"]))
    if data.startswith(b"\xabKTX"):
        raise ValueError("its textures are KTX2 (KHR_texture_basisu); export them as PNG, JPEG or WebP to see them")
    with reading(f"image {index}", "a readable PNG, JPEG or WebP"):
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def _coordinates(primitive: Primitive, use: dict[str, Any]) -> np.ndarray:
    """(V, 2) from the image's top left corner. Quantised files restore their scale with the transform."""
    transform = use.get("extensions", {}).get("KHR_texture_transform", {})
    uv = np.nan_to_num(primitive.attribute(f"TEXCOORD_{transform.get('texCoord', use.get('texCoord', 0))}"))
    cosine, sine = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    return uv * transform.get("scale", (1, 1)) @ [[cosine, -sine], [sine, cosine]] + transform.get("offset", (0, 0))


def _sample(pixels: np.ndarray, sampler: dict[str, Any], uv: np.ndarray) -> np.ndarray:
    def texels(coordinates: np.ndarray, size: int, wrap: int | None) -> np.ndarray:
        places = np.floor(coordinates * size).astype(int)
        if wrap == _CLAMP_TO_EDGE:
            return places.clip(0, size - 1)
        if wrap == _MIRRORED_REPEAT:
            return np.minimum(places % (2 * size), (-1 - places) % (2 * size))
        return places % size

    rows, columns, _ = pixels.shape
    return pixels[texels(uv[:, 1], rows, sampler.get("wrapT")), texels(uv[:, 0], columns, sampler.get("wrapS"))]
