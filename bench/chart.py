"""The README's chart."""

from html import escape

_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .note { fill: #59636e }
.bar { fill: #2563eb } .behind { fill: #9ca3af } line { stroke: #59636e; stroke-dasharray: 3 3 }
@media (prefers-color-scheme: dark) { text { fill: #f0f6fc } .note { fill: #9198a1 } .bar { fill: #60a5fa } }
"""
_LEFT, _WIDTH, _ROW, _TOP = 210, 320, 28, 34


def chart(rates):
    """An SVG of `rates`: by case, the bridge's and the peer's jobs per second."""
    scale = _WIDTH / max(ours / theirs for ours, theirs in rates.values())
    bottom = _TOP + _ROW * len(rates)
    parts = [
        f'<text x="{_LEFT + scale:.0f}" y="20" class="note" text-anchor="middle">node-resque = 1×</text>'
    ]
    for row, (name, (ours, theirs)) in enumerate(rates.items()):
        ratio, y = ours / theirs, _TOP + _ROW * row
        parts += [
            f'<text x="{_LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{ratio * scale:.0f}" height="20" rx="2" '
            f'class="{"bar" if ratio >= 1 else "behind"}"/>',
            f'<text x="{_LEFT + max(ratio, 1) * scale + 8:.0f}" y="{y + 15}">{ratio:.1f}× '
            f'<tspan class="note">{ours:,.0f} jobs/s</tspan></text>',
        ]
    parts.append(f'<line x1="{_LEFT + scale:.0f}" x2="{_LEFT + scale:.0f}" y1="26" y2="{bottom}"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{bottom + 6}" role="img">'
    title = "<title>Jobs per second, as a multiple of node-resque's</title>"
    return "\n".join([head, title, f"<style>{_STYLE}</style>", *parts, "</svg>\n"])
