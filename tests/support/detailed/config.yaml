printshellcmds: true
