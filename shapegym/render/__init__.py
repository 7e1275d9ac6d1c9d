"""Drawing bodies with OpenGL: the stage, the mannequin and skins."""
