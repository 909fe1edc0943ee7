"""Commands that have further commands."""

import click


class NamesItsCommands(click.Group):
    """For whoever leaves the verb out, as in `move web-1`."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Give one of: {', '.join(self.commands)}.")
        return super().resolve_command(ctx, args)


class ListsByDefault(NamesItsCommands):
    """A plural noun lists."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)
