"""A grouped bar chart as SVG, for the docs."""

from collections.abc import Mapping


def bar_chart(title: str, groups: Mapping[str, Mapping[str, float]]) -> str:
    longest = max(value for bars in groups.values() for value in bars.values())
    shapes, y = [f'<text x="16" y="26" font-weight="bold">{title}</text>'], 44
    for group, bars in groups.items():
        shapes.append(f'<text x="16" y="{y + 14}" font-weight="bold">{group}</text>')
        for label, value in bars.items():
            width = 400 * value / longest
            colour = "#1f6feb" if label == "draftdock" else "#9aa4af"
            shapes += [
                f'<text x="160" y="{y + 14}" text-anchor="end">{label}</text>',
                f'<rect x="170" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>',
                f'<text x="{176 + width:.0f}" y="{y + 14}">{value:.2f}</text>',
            ]
            y += 22
        y += 14
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="630" height="{y}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
