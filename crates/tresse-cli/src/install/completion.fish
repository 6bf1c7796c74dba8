complete -c tresse -n __fish_use_subcommand -f -a '@COMMANDS@'
for flag in @FLAGS@
    complete -c tresse -n '__fish_seen_subcommand_from run exec doctor info' -l (string sub -s 3 -- $flag)
end
